"""Trains the byte-level BPE tokenizer, or converts an external one to its conventions, and encodes words."""

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from stichos.data_prep.config import DataConfig, Language
from stichos.data_prep.text.normalization import build_normalizer
from stichos.data_prep.text.segmentation import WORD_PATTERN

# RoBERTa's `<s>` is avoided: in a Latin edition it denotes a letter supplied by the editor.
SPECIAL_TOKENS = ("<cls>", "<pad>", "<sep>", "<unk>", "<mask>")
CLS_ID, PAD_ID, SEP_ID, UNK_ID, MASK_ID = range(len(SPECIAL_TOKENS))

_WORD_OR_SIGN = WORD_PATTERN + r"|[^\s\p{Cc}]"
_BLOCK_SIZE = 10_000
_WORDS_PER_TEXT = 200
# A larger corpus is sampled, since more words barely change the merges.
_SAMPLE_WORDS_PER_TOKEN = 250
_MIN_SAMPLE_WORDS = 1_000_000
# Either setting makes a word's subwords independent of its position.
_LEADING_SPACE = {"add_prefix_space": True, "prepend_scheme": "always"}


def get_sample_word_count(vocab_size: int) -> int:
    return max(_MIN_SAMPLE_WORDS, vocab_size * _SAMPLE_WORDS_PER_TOKEN)


def train_tokenizer(forms: pa.Array, chunks: np.ndarray, config: DataConfig) -> Tokenizer:
    """Train on `chunks`, whose `forms` must be normalized. The result has no normalizer."""
    tokenizer = Tokenizer(models.BPE())
    # Every word gets a leading space, so its subwords do not depend on its position.
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([build_word_splitter(), byte_level])
    trainer = trainers.BpeTrainer(
        vocab_size=config.vocab_size,
        min_frequency=config.min_frequency,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_sample_texts(forms, chunks, get_sample_word_count(config.vocab_size)), trainer)
    tokenizer.decoder = decoders.ByteLevel()
    add_special_tokens(tokenizer)
    return tokenizer


def load_tokenizer(path: Path) -> Tokenizer:
    """Cached by content for a worker's next trial, so the caller must not modify the result."""
    return _parse_tokenizer(path.read_text("utf-8"))


_parse_tokenizer = lru_cache(maxsize=4)(Tokenizer.from_str)


def build_word_splitter() -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(_WORD_OR_SIGN), "removed", invert=True)


def add_special_tokens(tokenizer: Tokenizer) -> None:
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in SPECIAL_TOKENS])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<cls> $A <sep>",
        pair="<cls> $A <sep> <sep> $B <sep>",
        special_tokens=[("<cls>", CLS_ID), ("<sep>", SEP_ID)],
    )


def _sample_texts(forms: pa.Array, chunks: np.ndarray, word_count: int) -> Iterator[str]:
    """Yield evenly spaced excerpts that total about `word_count` words."""
    for start in range(0, len(chunks), max(_WORDS_PER_TEXT, _WORDS_PER_TEXT * len(chunks) // word_count)):
        yield " ".join(forms.take(chunks[start : start + _WORDS_PER_TEXT]).to_pylist())


def encode_words(tokenizer: Tokenizer, words: Sequence[str]) -> Iterator[list[int]]:
    """Yield each word's token ids. A literal `<mask>` is encoded as ordinary text."""
    tokenizer.encode_special_tokens = True
    for start in range(0, len(words), _BLOCK_SIZE):
        for encoding in tokenizer.encode_batch_fast(words[start : start + _BLOCK_SIZE], add_special_tokens=False):
            yield encoding.ids


def encode_forms(tokenizer: Tokenizer, forms: pa.Array) -> pa.LargeListArray:
    distinct = forms.dictionary_encode()
    # Encoding many forms per text, delimited by a newline token, is three times faster.
    delimiting_tokenizer = Tokenizer.from_str(tokenizer.to_str())
    delimiting_tokenizer.add_tokens([AddedToken("\n", normalized=False)])
    blocks = []
    for start in range(0, len(distinct.dictionary), _BLOCK_SIZE):
        block = distinct.dictionary[start : start + _BLOCK_SIZE].to_pylist()
        texts = ["\n".join(batch) + "\n" for batch in itertools.batched(block, _WORDS_PER_TEXT)]
        blocks.append(np.fromiter(itertools.chain.from_iterable(encode_words(delimiting_tokenizer, texts)), np.int32))
    ids = np.concatenate(blocks)
    is_end = ids == delimiting_tokenizer.token_to_id("\n")
    bounds = np.append(0, np.flatnonzero(is_end) - np.arange(len(distinct.dictionary)))
    return pa.LargeListArray.from_arrays(bounds, ids[~is_end]).take(distinct.indices)


def convert_external_tokenizer(
    external: Tokenizer, special_ids: Sequence[int], language: Language
) -> tuple[Tokenizer, list[int]]:
    """Returns the new tokenizer and each token's original id. `special_ids` follows the order of SPECIAL_TOKENS."""
    settings = json.loads(external.to_str())
    model = settings["model"]
    is_unigram = model["type"] == "Unigram"
    vocab = model["vocab"]
    by_id = dict(enumerate(entry[0] for entry in vocab)) if is_unigram else {vocab[key]: key for key in vocab}
    kept_ids = [index for index in sorted(by_id) if index not in special_ids and by_id[index] not in SPECIAL_TOKENS]
    subwords = {token_id: by_id[token_id] for token_id in kept_ids}
    if is_unigram:
        model["vocab"] = [[token, 0.0] for token in SPECIAL_TOKENS] + [vocab[token_id] for token_id in subwords]
        model["unk_id"] = UNK_ID
    else:
        model["vocab"] = {subword: token_id for token_id, subword in enumerate([*SPECIAL_TOKENS, *subwords.values()])}
        model["unk_token"] = model["unk_token"] and SPECIAL_TOKENS[UNK_ID]
    _enable_leading_spaces(settings["pre_tokenizer"])
    unset = dict.fromkeys(["post_processor", "truncation", "padding"])
    tokenizer = Tokenizer.from_str(json.dumps(settings | unset | {"added_tokens": []}))

    add_special_tokens(tokenizer)
    added = sorted(external.get_added_tokens_decoder().items())
    words = {token_id: token for token_id, token in added if not token.special and token_id not in subwords}
    tokenizer.add_tokens(list(words.values()))
    tokenizer.normalizer = normalizers.Sequence(_prepend_step(build_normalizer(language), tokenizer.normalizer))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(_prepend_step(build_word_splitter(), tokenizer.pre_tokenizer))
    return tokenizer, [*special_ids, *subwords, *words]


def _prepend_step(step: Any, existing: Any) -> list[Any]:
    return [step] if existing is None else [step, existing]


def _enable_leading_spaces(step: dict[str, Any] | None) -> None:
    if step:
        step.update({key: value for key, value in _LEADING_SPACE.items() if key in step})
        for inner in step.get("pretokenizers", []):
            _enable_leading_spaces(inner)
