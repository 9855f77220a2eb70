"""The error analysis of a language model, for the report."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import regex
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.tokenization.tokenizer import CLS_ID, MASK_ID, PAD_ID, SEP_ID, SPECIAL_TOKENS
from stichos.data_prep.tokenization.vocabulary import decode_tokens
from stichos.trainables.data.batches import IGNORE_INDEX, Batch, load_validation_batch
from stichos.trainables.data.token_statistics import compute_unigram_loss
from stichos.trainables.job import MlmErrorAnalysis
from stichos.trainables.mlm.inference import MaskedLmPredictor, load_native_predictor
from stichos.trainables.mlm.validation import compute_word_loss
from stichos.trainables.runtime.devices import select_device

_MAX_TARGETS, _MAX_TOKENS_PER_BATCH, _LOSS_BATCH_SIZE = 2500, 1024, 32
_MAX_FREQUENT_TOKENS, _MAX_SAMPLES, _TOP_K, _CONTEXT_WORDS = 12, 8, 5, 5
_SPACE_BEFORE_PUNCTUATION = regex.compile(r" (?=[,.;:·!?])")
# U+FFFD is the decoding of a token with an incomplete UTF-8 sequence.
_WORD_CHARACTER = regex.compile(r"[\w\ufffd]")


def analyze_mlm_errors(directory: Location, data: PreparedData, max_length: int) -> MlmErrorAnalysis:
    """Return the word loss, the accuracy, the most frequent predictions and samples on the validation split."""
    predictor = load_native_predictor(directory, select_device("cpu"))
    batch = load_validation_batch(data, max_length)
    batch = batch[:: math.ceil(len(batch.targets) / _MAX_TARGETS)]
    chunks = _predict_targets(predictor, batch.mask_all_targets())
    predicted, targets = np.concatenate([log_probs.argmax(-1).numpy() for log_probs in chunks]), batch.targets
    sequences = [tuple(row[row >= len(SPECIAL_TOKENS)].tolist()) for row in batch.unmasked_ids]
    word_loss, word_group_losses = compute_word_loss(data, max_length, partial(_sum_losses, predictor))
    return {
        "word_loss": word_loss,
        "word_group_losses": word_group_losses,
        "unigram_loss": compute_unigram_loss(data, max_length),
        "train_tokens": data.manifest.train_tokens,
        "gaps": len(targets),
        "accuracy": float((predicted == targets).mean()),
        "favourites": [
            {"text": format_token(predictor.tokenizer, token), "guessed": count, "true": int((targets == token).sum())}
            for token, count in Counter(predicted.tolist()).most_common(_MAX_FREQUENT_TOKENS)
        ],
        "samples": list(itertools.islice(_sample_predictions(predictor, list(dict.fromkeys(sequences))), _MAX_SAMPLES)),
    }


def decode_text(tokenizer: Tokenizer, token_ids: Sequence[int]) -> str:
    """The text has a leading space if the first token starts a word."""
    return _SPACE_BEFORE_PUNCTUATION.sub("", decode_tokens(tokenizer, [token_ids])[0])


def format_token(tokenizer: Tokenizer, token_id: int) -> str:
    """A subword that continues a word gets a leading hyphen."""
    text = decode_text(tokenizer, [token_id])
    return f"-{text}" if _WORD_CHARACTER.match(text) else text.strip() or "␣"


def _predict_targets(predictor: MaskedLmPredictor, batch: Batch) -> Iterator[Tensor]:
    """Yield each target's log-probabilities over the non-special tokens, in chunks to limit memory."""
    chunk_size = max(1, _MAX_TOKENS_PER_BATCH // batch.input_ids.shape[1])
    for start in range(0, len(batch), chunk_size):
        chunk = batch[start : start + chunk_size]
        logits = predictor.compute_logits(chunk.input_ids, chunk.input_ids != PAD_ID, chunk.target_indices)
        logits[:, : len(SPECIAL_TOKENS)] = -torch.inf
        yield logits[: len(chunk.targets)].log_softmax(-1)


def _sum_losses(predictor: MaskedLmPredictor, batch: Batch) -> float:
    losses = []
    for chunk in batch.split_by_length(_LOSS_BATCH_SIZE):
        logits = predictor.compute_logits(chunk.input_ids, chunk.input_ids != PAD_ID, chunk.target_indices)
        targets = torch.from_numpy(chunk.targets)
        losses.append(float(F.cross_entropy(logits[: len(targets)].float(), targets, reduction="sum")))
    return sum(losses)


def _sample_predictions(predictor: MaskedLmPredictor, sequences: list[tuple[int, ...]]) -> Iterator[dict[str, Any]]:
    """Mask one random single-token word in each sequence, in random order."""
    rng, tokenizer = random.Random(0), predictor.tokenizer
    for sequence in rng.sample(sequences, len(sequences)):
        tokens = [format_token(tokenizer, token_id) for token_id in sequence]
        indices = range(1, len(sequence) - 1)
        word_indices = [index for index in indices if tokens[index].isalpha() and not tokens[index + 1].startswith("-")]
        if not word_indices:
            continue
        index = rng.choice(word_indices)
        before, after = sequence[:index], sequence[index + 1 :]
        input_ids = np.array([[CLS_ID, *predictor.make_query(before, 1, after).token_ids, SEP_ID]])
        batch = Batch(input_ids, np.where(input_ids == MASK_ID, input_ids, IGNORE_INDEX))
        (log_probs,) = next(_predict_targets(predictor, batch))
        top_k = zip(*(tensor.tolist() for tensor in log_probs.topk(_TOP_K)), strict=True)
        yield {
            "before": " ".join(decode_text(tokenizer, before).split(" ")[-_CONTEXT_WORDS:]).strip(),
            "word": tokens[index],
            "after": " ".join(decode_text(tokenizer, after).split(" ")[: _CONTEXT_WORDS + 1]),
            "rank": int((log_probs > log_probs[sequence[index]]).sum()) + 1,
            "guesses": [{"text": format_token(tokenizer, token_id), "log_prob": value} for value, token_id in top_k],
        }
