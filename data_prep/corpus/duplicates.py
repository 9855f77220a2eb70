"""Finds duplicate passages, and documents that are editions of the same work."""

import numpy as np

from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.overlap import NGRAM_WORDS
from stichos.data_prep.text.arrays import sum_segments
from stichos.data_prep.text.folding import FoldedText, hash_ngrams

# Two editions of one passage may differ in this many consecutive words.
_MAX_VARIANT_WORDS = 12
# A shorter repeat may be formulaic, so it counts only if it covers nearly a whole sentence.
_MIN_PASSAGE_WORDS = 30
_MIN_COPIED_SENTENCE_FRACTION = 0.9
# Applies to a passage's words in repeated n-grams, and to a sentence's words in repeated passages.
_MIN_REPEATED_FRACTION = 2 / 3
# A document belongs to another work if it shares this fraction of its n-grams with it.
_MIN_SAME_WORK_FRACTION = 1 / 3
# A document is a second edition if this fraction of its n-grams occurs in earlier documents.
_MIN_COPIED_DOCUMENT_FRACTION = 0.6

_BLOCK_SIZE = 2**21
_NOT_REPEATED = -1


def find_first_occurrences(text: FoldedText) -> np.ndarray:
    """For the n-gram at each word position, the position of its first occurrence, or _NOT_REPEATED."""
    # Each 64-bit key packs a hash and a position, because an in-place sort is several times faster than argsort.
    keys = hash_ngrams(text.words, NGRAM_WORDS)
    position_bits = np.uint64(len(keys).bit_length())
    position_mask = (np.uint64(1) << position_bits) - np.uint64(1)
    for start in range(0, len(keys), _BLOCK_SIZE):
        block = keys[start : start + _BLOCK_SIZE]
        block &= ~position_mask
        block |= np.arange(start, start + len(block), dtype=np.uint64)
    keys.sort()

    first_occurrences = np.full(len(text.words), _NOT_REPEATED, np.int32)
    for start in range(1, len(keys), _BLOCK_SIZE):
        block = keys[start - 1 : start + _BLOCK_SIZE]
        repeats = block[1:][(block[1:] ^ block[:-1]) <= position_mask]
        firsts = keys[np.searchsorted(keys, repeats & ~position_mask)]
        later, earlier = (repeats & position_mask).astype(np.int32), (firsts & position_mask).astype(np.int32)
        # The truncated hashes can collide, so compare two of the words.
        is_same = (text.words[later] == text.words[earlier]) & (text.words[later + 3] == text.words[earlier + 3])
        first_occurrences[later[is_same]] = earlier[is_same]
    return first_occurrences


def find_duplicate_sentences(text: FoldedText, first_occurrences: np.ndarray) -> np.ndarray:
    starts_repeat = first_occurrences != _NOT_REPEATED
    is_repeated = starts_repeat.copy()
    for offset in range(1, NGRAM_WORDS):
        is_repeated[offset:] |= starts_repeat[:-offset]
    lengths = np.diff(text.bounds)
    is_copy = sum_segments(is_repeated, text.bounds) >= lengths * _MIN_COPIED_SENTENCE_FRACTION
    is_copy &= lengths >= NGRAM_WORDS
    in_passages = sum_segments(_find_repeated_passages(is_repeated), text.bounds)
    return is_copy | (in_passages > lengths * _MIN_REPEATED_FRACTION)


def _find_repeated_passages(is_repeated: np.ndarray) -> np.ndarray:
    edges = np.flatnonzero(np.diff(is_repeated, prepend=False, append=False))
    if not len(edges):
        return is_repeated
    starts, ends = edges[::2], edges[1::2]
    firsts = np.flatnonzero(np.append(True, starts[1:] - ends[:-1] > _MAX_VARIANT_WORDS))
    repeated = np.add.reduceat(ends - starts, firsts)
    starts, ends = starts[firsts], np.maximum.reduceat(ends, firsts)
    is_passage = (ends - starts >= _MIN_PASSAGE_WORDS) & (repeated >= (ends - starts) * _MIN_REPEATED_FRACTION)
    steps = np.zeros(len(is_repeated) + 1, np.int8)
    steps[starts[is_passage]], steps[ends[is_passage]] = 1, -1
    return np.cumsum(steps[:-1], dtype=np.int8).view(bool)


def find_copied_documents(text: FoldedText, sentence_documents: np.ndarray) -> np.ndarray:
    """A mask of the sentences in documents that mostly repeat earlier documents."""
    first_sentences = np.flatnonzero(np.diff(sentence_documents, prepend=-1))
    bounds = np.append(text.bounds[first_sentences], len(text.words))
    occurrences, sizes = find_first_occurrences(text), np.diff(bounds)
    copied = sum_segments((occurrences != _NOT_REPEATED) & (occurrences < np.repeat(bounds[:-1], sizes)), bounds)
    sentence_counts = np.diff(first_sentences, append=len(sentence_documents))
    return np.repeat(copied > sizes * _MIN_COPIED_DOCUMENT_FRACTION, sentence_counts)


def group_works(corpus: Corpus, text: FoldedText, first_occurrences: np.ndarray) -> list[str]:
    """The work id of each document. Editions with different ids are merged under the first id (union-find)."""
    bounds = text.bounds[np.searchsorted(corpus.sentence_documents, np.arange(len(corpus.documents) + 1))]
    names = list(dict.fromkeys(document.work for document in corpus.documents))
    work_ids = {name: index for index, name in enumerate(names)}
    works = np.array([work_ids[document.work] for document in corpus.documents])
    sizes = np.bincount(works, np.diff(bounds))
    parents = list(range(len(names)))

    def find_root(work: int) -> int:
        while parents[work] != work:
            work = parents[work]
        return work

    for work, start, end in zip(works, bounds[:-1], bounds[1:], strict=True):
        positions = first_occurrences[start:end][first_occurrences[start:end] != _NOT_REPEATED]
        others, shared = np.unique(works[np.searchsorted(bounds, positions, side="right") - 1], return_counts=True)
        for other in others[shared >= np.minimum(end - start, sizes[others]) * _MIN_SAME_WORK_FRACTION]:
            first, second = sorted((find_root(int(work)), find_root(int(other))))
            parents[second] = first
    return [names[find_root(work)] for work in works.tolist()]
