"""Finds sentences that repeat held-out text: by word n-grams, and by letters where word boundaries differ."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.text.arrays import compute_bounds, sum_segments
from stichos.data_prep.text.folding import FoldedText, hash_columns, hash_ngrams
from stichos.data_prep.versions import PREPROCESSING_VERSION, has_letter_matching

# A shared n-gram of this length counts as the same text. Shorter ones are often idioms.
NGRAM_WORDS = 6
# The minimum length at which a held-out sentence also matches inside a longer sentence.
MIN_QUOTATION_WORDS = 4

_BLOCK_SIZE = 2**16
_PREFIX_BITS = 24
# Only every fourth window is looked up; a pattern of the minimum length always contains one of those windows.
# A much shorter pattern would also match inside unrelated words.
_WINDOW_LETTERS, _WINDOW_STRIDE = 12, 4
_MIN_PATTERN_LETTERS = _WINDOW_LETTERS + _WINDOW_STRIDE - 1
_LETTER_BLOCK_SIZE = 2**18


class HashSet:
    """A set of 64-bit hashes, optimized for vectorized lookups that mostly miss."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._hashes = np.unique(hashes)
        # A table of hash prefixes rejects most misses with one memory access.
        self._has_prefix = np.zeros(2**_PREFIX_BITS, bool)
        self._has_prefix[_get_prefixes(self._hashes)] = True

    def find_members(self, hashes: np.ndarray) -> np.ndarray:
        """The indices of the `hashes` that are in the set."""
        candidates = np.flatnonzero(self._has_prefix[_get_prefixes(hashes)])
        nearest = self._hashes[self._hashes.searchsorted(hashes[candidates]).clip(max=len(self._hashes) - 1)]
        return candidates[nearest == hashes[candidates]]


def find_word_overlaps(text: FoldedText, held_out: FoldedText) -> np.ndarray:
    """A mask of the sentences of `text` that repeat `held_out`, whose sentences must be in text order."""
    is_match = _find_sentences_with_ngrams(text, hash_ngrams(held_out.words, NGRAM_WORDS), NGRAM_WORDS)
    for length in range(1, NGRAM_WORDS):
        short_hashes = _hash_sentences(held_out, length)
        if length >= MIN_QUOTATION_WORDS:
            is_match |= _find_sentences_with_ngrams(text, short_hashes, length)
        else:
            is_match[np.diff(text.bounds) == length] |= np.isin(_hash_sentences(text, length), short_hashes)
    return is_match


def expand_to_repeats(text: FoldedText, sentence_mask: np.ndarray) -> np.ndarray:
    """Extend `sentence_mask`, whose sentences may be short and non-adjacent, with the sentences that repeat them."""
    lengths = np.diff(text.bounds)
    words, bounds = text.words[np.repeat(sentence_mask, lengths)], compute_bounds(lengths[sentence_mask])
    return sentence_mask | find_word_overlaps(text, FoldedText(words, bounds, text.spellings))


def find_ngram_overlaps(text: FoldedText, sentence_mask: np.ndarray) -> np.ndarray:
    """A mask of the sentences that share an n-gram with the sentences in `sentence_mask`."""
    words = text.words[np.repeat(sentence_mask, np.diff(text.bounds))]
    return _find_sentences_with_ngrams(text, hash_ngrams(words, NGRAM_WORDS), NGRAM_WORDS)


def _find_sentences_with_ngrams(text: FoldedText, hashes: np.ndarray, length: int) -> np.ndarray:
    is_match = np.zeros(len(text.bounds) - 1, bool)
    hash_set = HashSet(hashes)
    for start in range(0, len(text.words) if len(hashes) else 0, _BLOCK_SIZE):
        block = text.words[start : start + _BLOCK_SIZE + length - 1]
        matches = start + hash_set.find_members(hash_ngrams(block, length))
        for offset in range(length):
            is_match[np.searchsorted(text.bounds, matches + offset, side="right") - 1] = True
    return is_match


def _get_prefixes(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _PREFIX_BITS)).view(np.int64)


def _hash_sentences(text: FoldedText, length: int) -> np.ndarray:
    """One hash for each sentence of exactly `length` words."""
    starts = text.bounds[:-1][np.diff(text.bounds) == length]
    return hash_columns([text.words[starts + offset] for offset in range(length)])


@dataclass(frozen=True)
class HeldOutText:
    sentences: Sequence[TaggedSentence]
    preprocessing_version: int = PREPROCESSING_VERSION

    def list_segmentations(self) -> list[list[str]]:
        """Each sentence as syntactic words, followed by each as running text if any sentence is written differently."""
        segmentations = [sentence.words for sentence in self.sentences]
        if has_letter_matching(self.preprocessing_version) and any(sentence.written for sentence in self.sentences):
            segmentations += [sentence.get_running_text().split() for sentence in self.sentences]
        return segmentations

    def find_repeats(self, text: FoldedText, segmentations: FoldedText) -> np.ndarray:
        """A mask of the repeating sentences of `text`. `segmentations` is `list_segmentations()`, folded with it."""
        is_repeat = find_word_overlaps(text, segmentations)
        if has_letter_matching(self.preprocessing_version):
            is_repeat |= find_letter_overlaps(text, segmentations)
        return is_repeat


class _Letters(NamedTuple):
    content: bytes
    """One byte per letter, without word separators."""
    bounds: np.ndarray

    def get_sentences(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.content)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.bounds) - 1, buffers)


def find_letter_overlaps(text: FoldedText, held_out: FoldedText) -> np.ndarray:
    """A mask of the sentences of `text` that repeat letters of `held_out`, whose sentences must be in text order."""
    is_repeating = np.zeros(len(text.bounds) - 1, bool)
    if not len(held_out.words):
        return is_repeating
    spellings = _encode_spellings(text.spellings)
    letters, held_out_letters = _join_letters(text, spellings), _join_letters(held_out, spellings)
    patterns = {pattern for _, pattern in _make_patterns(held_out, held_out_letters, spellings, cross_sentences=True)}
    matches = _find_patterns(letters.content, patterns)
    spans = np.fromiter(((start, start + len(pattern) - 1) for start, pattern in matches), (int, 2))
    for first, last in np.unique(letters.bounds.searchsorted(spans, side="right") - 1, axis=0):
        is_repeating[first : last + 1] = True
    return is_repeating | _find_equal_sentences(letters, held_out_letters)


def find_quoted_sentences(sentences: FoldedText, corpus: FoldedText) -> np.ndarray:
    """A mask of the `sentences` that occur in a much larger `corpus`. Each sentence is matched independently."""
    spellings = _encode_spellings(corpus.spellings)
    letters, corpus_letters = _join_letters(sentences, spellings), _join_letters(corpus, spellings)
    patterns = list(_make_patterns(sentences, letters, spellings, cross_sentences=False))
    complete_sentences, found = set(letters.get_sentences().to_pylist()), set()
    for start, pattern in _find_patterns(corpus_letters.content, {pattern for _, pattern in patterns}):
        # A match across a sentence boundary may be an artifact of a sentence that was removed from `corpus`.
        sentence_end = corpus_letters.bounds[corpus_letters.bounds.searchsorted(start, side="right")]
        if start + len(pattern) <= sentence_end or pattern in complete_sentences:
            found.add(pattern)
    is_quoted = _find_equal_sentences(letters, corpus_letters)
    is_quoted[[index for index, pattern in patterns if pattern in found]] = True
    return is_quoted


def _encode_spellings(spellings: pa.Array) -> pa.Array:
    """With over 256 distinct letters, some share a byte. A false match only excludes an extra sentence."""
    codes = np.frombuffer("".join(spellings.to_pylist()).encode("utf-32-le"), np.uint32)
    content = np.cumsum(np.bincount(codes) > 0).astype(np.uint8)[codes]
    return _Letters(content.tobytes(), compute_bounds(pc.utf8_length(spellings).to_numpy())).get_sentences()


def _join_letters(text: FoldedText, spellings: pa.Array) -> _Letters:
    lengths = pc.binary_length(spellings).to_numpy().astype(np.int32)
    blocks = (text.words[start : start + _LETTER_BLOCK_SIZE] for start in range(0, len(text.words), _LETTER_BLOCK_SIZE))
    content = b"".join(spellings.take(block).buffers()[2][: lengths[block].sum()] for block in blocks)
    return _Letters(content, compute_bounds(sum_segments(lengths[text.words], text.bounds)))


def _make_patterns(
    text: FoldedText, letters: _Letters, spellings: pa.Array, cross_sentences: bool
) -> Iterator[tuple[int, bytes]]:
    """Yield the sentence index and the letters of each n-gram of NGRAM_WORDS words and of each complete sentence."""
    offsets = compute_bounds(pc.binary_length(spellings).to_numpy()[text.words]).tolist()
    for index, (first, end) in enumerate(itertools.pairwise(text.bounds.tolist())):
        limit = len(text.words) if cross_sentences else end
        spans = [
            (offsets[word], max(offsets[word + NGRAM_WORDS], offsets[word] + _MIN_PATTERN_LETTERS))
            for word in range(first, min(end, limit - NGRAM_WORDS + 1))
        ]
        if end - first >= MIN_QUOTATION_WORDS:
            spans.append((offsets[first], offsets[end]))
        for start, stop in spans:
            if stop - start >= _MIN_PATTERN_LETTERS and stop <= offsets[limit]:
                yield index, letters.content[start:stop]


def _find_patterns(content: bytes, patterns: set[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the pattern of each occurrence in `content`."""
    spans_by_window = defaultdict(set)
    for pattern, shift in itertools.product(patterns, range(_WINDOW_STRIDE)):
        spans_by_window[pattern[shift : shift + _WINDOW_LETTERS]].add((shift, len(pattern)))
    windows = HashSet(_hash_windows(b"".join(spans_by_window))[:: _WINDOW_LETTERS // _WINDOW_STRIDE])
    for block_start in range(0, len(content), _LETTER_BLOCK_SIZE):
        block = content[block_start : block_start + _LETTER_BLOCK_SIZE + _WINDOW_LETTERS - _WINDOW_STRIDE]
        for offset in (block_start + _WINDOW_STRIDE * windows.find_members(_hash_windows(block))).tolist():
            for shift, length in spans_by_window[content[offset : offset + _WINDOW_LETTERS]]:
                if offset >= shift and (candidate := content[offset - shift : offset - shift + length]) in patterns:
                    yield offset - shift, candidate


def _hash_windows(content: bytes) -> np.ndarray:
    """One hash for each window that starts at a multiple of _WINDOW_STRIDE."""
    return hash_ngrams(np.frombuffer(content, np.uint32, len(content) // 4), _WINDOW_LETTERS // 4)


def _find_equal_sentences(letters: _Letters, other: _Letters) -> np.ndarray:
    is_equal = pc.is_in(letters.get_sentences(), other.get_sentences()).to_numpy(zero_copy_only=False)
    return is_equal & (np.diff(letters.bounds) > 0)
