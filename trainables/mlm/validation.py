"""The validation loss per token, and per word. Only the latter is comparable between tokenizers.

A word's subwords are predicted from left to right, with its later subwords masked (PLL-word-l2r; Kauf and Ivanova,
2023). The masks reveal the number of subwords, so the cost of that number in the training split is added.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import CLS_ID, MASK_ID, PAD_ID, SEP_ID, load_tokenizer
from stichos.data_prep.tokenization.vocabulary import decode_tokens
from stichos.trainables.data.batches import EVALUATION_GROUP_COUNT, IGNORE_INDEX, Batch

# One word in this many is masked at a time, which is about the validation batch's rate.
_WORD_STRIDE = 7
_MAX_WORDS_PER_GROUP = 200
_MAX_COUNTED_TOKENS = 2**22

SumLosses = Callable[[Batch], float]


@dataclass(frozen=True)
class _WordGroup:
    """Target words from one contiguous part of the validation split."""

    batch: Batch
    word_count: int
    length_loss: float
    """The summed negative log-probability of the words' subword counts."""


def compute_token_loss(batch: Batch, sum_losses: SumLosses) -> tuple[float, list[float]]:
    """Return the mean loss of the targets in `batch`, and of those in each of its groups."""
    return _average_groups([(sum_losses(group), len(group.targets)) for group in batch.split_into_groups()])


def compute_word_loss(data: PreparedData, max_length: int, sum_losses: SumLosses) -> tuple[float, list[float]]:
    """Return the mean loss of the target words, and of those in each group."""
    groups = _load_word_groups(data, max_length)
    return _average_groups([(sum_losses(group.batch) + group.length_loss, group.word_count) for group in groups])


def _average_groups(totals: list[tuple[float, int]]) -> tuple[float, list[float]]:
    target_count = max(1, sum(count for _, count in totals))
    return sum(loss for loss, _ in totals) / target_count, [round(loss / count, 4) for loss, count in totals]


@lru_cache(maxsize=8)
def _load_word_groups(data: PreparedData, max_length: int) -> list[_WordGroup]:
    """The target words depend only on the text. Punctuation is context, but not a target."""
    tokenizer, shard = load_tokenizer(data.tokenizer_path), Shard.from_file(data.validation_path)
    spellings = decode_tokens(tokenizer, [[token_id] for token_id in range(tokenizer.get_vocab_size())])
    starts_word = np.array([spelling.startswith(" ") for spelling in spellings])
    word_bounds = _find_word_bounds(shard, starts_word)
    train_lengths = np.diff(_find_word_bounds(Shard.from_file(data.train_path), starts_word, _MAX_COUNTED_TOKENS))
    length_counts = np.bincount(train_lengths, minlength=np.diff(word_bounds).max() + 1) + 0.5
    length_losses = -np.log(length_counts / length_counts.sum())
    sequence_bounds = shard.pack_sequences(max_length - 2)

    groups = []
    for part in np.array_split(np.arange(len(word_bounds) - 1), EVALUATION_GROUP_COUNT):
        part = part[: _WORD_STRIDE * _MAX_WORDS_PER_GROUP]
        texts = decode_tokens(tokenizer, [shard.tokens[slice(*word_bounds[i : i + 2])].tolist() for i in part])
        words = part[np.array([any(map(str.isalpha, text)) for text in texts], bool)]
        offset_count = min(_WORD_STRIDE, math.ceil(_WORD_STRIDE * _MAX_WORDS_PER_GROUP / max(1, len(part))))
        if len(words := words[words % _WORD_STRIDE < offset_count]):
            batch = _mask_words(shard.tokens, sequence_bounds, word_bounds, words, max_length)
            lengths = word_bounds[words + 1] - word_bounds[words]
            groups.append(_WordGroup(batch, len(words), float(length_losses[lengths].sum())))
    return groups


def _find_word_bounds(shard: Shard, starts_word: np.ndarray, max_tokens: int | None = None) -> np.ndarray:
    tokens = shard.tokens[:max_tokens]
    sentence_starts = shard.sentence_bounds[shard.sentence_bounds < len(tokens)]
    return np.append(np.union1d(np.flatnonzero(starts_word[tokens]), sentence_starts), len(tokens))


def _mask_words(
    tokens: np.ndarray, sequence_bounds: np.ndarray, word_bounds: np.ndarray, words: np.ndarray, max_length: int
) -> Batch:
    """Return one row per sequence, word offset and subword index that has a target."""
    rows: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}
    for word in words.tolist():
        word_end = word_bounds[word + 1]
        for subword_index, position in enumerate(range(word_bounds[word], word_end)):
            sequence = int(sequence_bounds.searchsorted(position, "right")) - 1
            start, end = sequence_bounds[sequence : sequence + 2]
            if (key := (sequence, word % _WORD_STRIDE, subword_index)) not in rows:
                padding = [PAD_ID] * (max_length - 2 - (end - start))
                rows[key] = np.array([CLS_ID, *tokens[start:end], SEP_ID, *padding]), np.full(max_length, IGNORE_INDEX)
            input_ids, labels = rows[key]
            labels[position - start + 1] = tokens[position]
            input_ids[position - start + 1 : min(word_end, end) - start + 1] = MASK_ID
    return Batch(*map(np.stack, zip(*rows.values(), strict=True)))
