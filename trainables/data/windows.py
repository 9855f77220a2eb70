"""Encodes sentences of any length as sliding windows that fit the model, for tagging."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from stichos.data_prep.tokenization.tokenizer import CLS_ID, PAD_ID, SEP_ID, UNK_ID, encode_words
from stichos.trainables.data.batches import IGNORE_INDEX, Batch, get_padded_length


class Window(NamedTuple):
    token_ids: list[int]
    word_indices: list[int]
    """Each token's word index across all sentences, or IGNORE_INDEX if the token is more central in another window."""


def tokenize_words(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> list[list[int]]:
    """Return the token ids of each word. Each distinct word is encoded once."""
    words = list(itertools.chain.from_iterable(sentences))
    unique_words = list(dict.fromkeys(words))
    ids_by_word = dict(zip(unique_words, encode_words(tokenizer, unique_words), strict=True))
    return [ids_by_word[word] for word in words]


def split_windows(word_counts: Iterable[int], encoded_words: Iterable[list[int]], max_length: int) -> Iterator[Window]:
    """`word_counts` has the length of each sentence. Each token is labeled in exactly one window."""
    capacity = max_length - 2
    indexed_words = enumerate(encoded_words)
    for word_count in word_counts:
        token_ids: list[int] = []
        word_indices: list[int] = []
        for word_index, subwords in itertools.islice(indexed_words, word_count):
            token_ids += subwords or [UNK_ID]
            word_indices += [word_index] * (len(subwords) or 1)
        if len(token_ids) <= capacity:
            yield Window(token_ids, word_indices)
            continue
        starts = [*range(0, len(token_ids) - capacity, capacity * 3 // 4), len(token_ids) - capacity]
        midpoints = [(start + capacity + next_start) // 2 for start, next_start in itertools.pairwise(starts)]
        for start, (first, end) in zip(starts, itertools.pairwise([0, *midpoints, len(token_ids)]), strict=True):
            left, right = [IGNORE_INDEX] * (first - start), [IGNORE_INDEX] * (start + capacity - end)
            yield Window(token_ids[start : start + capacity], left + word_indices[first:end] + right)


def pack_sentences(
    word_counts: Iterable[int], encoded_words: Sequence[list[int]], max_length: int, starts_group: Iterable[bool] = ()
) -> list[int]:
    """Return the word counts of groups of adjacent sentences that fit one sequence. `starts_group` forces a break."""
    group_sizes, word_offset, free_tokens = [0], 0, max_length - 2
    for word_count, is_start in zip(word_counts, itertools.chain(starts_group, itertools.repeat(False)), strict=False):
        token_count = sum(len(subwords) or 1 for subwords in encoded_words[word_offset : word_offset + word_count])
        if token_count > free_tokens or is_start:
            group_sizes.append(0)
            free_tokens = max_length - 2
        group_sizes[-1] += word_count
        word_offset, free_tokens = word_offset + word_count, free_tokens - token_count
    return group_sizes


def encode_windows(
    tokenizer: Tokenizer,
    sentences: Sequence[Sequence[str]],
    max_length: int,
    with_context: bool = False,
    starts_text: Iterable[bool] = (),
) -> list[Window]:
    word_counts, encoded_words = list(map(len, sentences)), tokenize_words(tokenizer, sentences)
    if with_context:
        word_counts = pack_sentences(word_counts, encoded_words, max_length, starts_text)
    return list(split_windows(word_counts, encoded_words, max_length))


def batch_windows(windows: list[Window], batch_size: int, max_length: int) -> Iterator[Batch]:
    """Yield batches of windows with similar lengths. The labels are word indices."""
    sorted_windows = sorted(filter(lambda window: window.token_ids, windows), key=lambda window: len(window.token_ids))
    for start in range(0, len(sorted_windows), batch_size):
        group = sorted_windows[start : start + batch_size]
        shape = len(group), get_padded_length(len(group[-1].token_ids), max_length)
        batch = Batch(np.full(shape, PAD_ID, np.int64), np.full(shape, IGNORE_INDEX, np.int64))
        for row, (token_ids, word_indices) in enumerate(group):
            batch.input_ids[row, : len(token_ids) + 2] = [CLS_ID, *token_ids, SEP_ID]
            batch.labels[row, 1 : len(token_ids) + 1] = word_indices
        yield batch


def label_last_subwords(batch: Batch, keep_mask: np.ndarray | bool = False) -> Batch:
    """Keep only the labels of each word's last subword, and those where `keep_mask` is true."""
    is_last = batch.labels != np.roll(batch.labels, -1, axis=1)
    return Batch(batch.input_ids, np.where(is_last | keep_mask, batch.labels, IGNORE_INDEX))
