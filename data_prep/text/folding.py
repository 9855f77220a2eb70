"""Folds text to word ids without case, accents or punctuation, so that editions can be compared."""

import sys
import unicodedata
import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from stichos.data_prep.text.arrays import compute_bounds, expand_chunks
from stichos.data_prep.text.normalization import EDITORIAL_SIGNS, INVISIBLE_CHARACTERS

_BLOCK_SIZE = 2**16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Treebanks split off enclitics and editions do not, so they are split off in both.
_ENCLITIC_SUFFIX = r"(que|ue|ne|τε|δε)$"
_IGNORED_CHARACTER = regex.compile(f"[{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]")
_LETTER_VARIANTS = {"v": "u", "j": "i", "ϲ": "σ", "ς": "σ"}
_LIGATURES = {"æ": "ae", "œ": "oe", "Æ": "ae", "Œ": "oe"}
_FORM_SEPARATOR, _DELETED = "\n", "\0"


class FoldedText(NamedTuple):
    words: np.ndarray
    bounds: np.ndarray
    spellings: pa.Array
    """The folded spelling of each id in `words`."""


def fold_texts(texts: Sequence[tuple[pa.Array, np.ndarray, np.ndarray]]) -> list[FoldedText]:
    """Fold `texts`, each given as (forms, chunks, sentence bounds), with one shared id space."""
    words, spellings = _index_words(pa.concat_arrays([forms for forms, _, _ in texts]))
    starts = compute_bounds(np.array([len(forms) for forms, _, _ in texts]))
    return [
        FoldedText(*expand_chunks(words[start:], chunks, bounds), spellings)
        for start, (_, chunks, bounds) in zip(starts, texts, strict=False)
    ]


def index_sentences(sentences: Sequence[Sequence[str]]) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Convert `sentences` to (forms, chunks, sentence bounds)."""
    lists = pa.array(sentences, pa.list_(pa.string()))
    encoded = lists.values.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy(), lists.offsets.to_numpy()


def _index_words(forms: pa.Array) -> tuple[pa.ListArray, pa.Array]:
    folded = fold_forms(forms).dictionary_encode()
    split = pc.utf8_split_whitespace(folded.dictionary)
    parts = pc.utf8_split_whitespace(pc.replace_substring_regex(split.values, _ENCLITIC_SUFFIX, r" \1"))
    is_word = pc.not_equal(parts.values, "").to_numpy(zero_copy_only=False)
    offsets = compute_bounds(is_word)[parts.offsets.to_numpy()[split.offsets.to_numpy()]]
    encoded = parts.values.filter(is_word).dictionary_encode()
    return pa.ListArray.from_arrays(offsets.astype(np.int32), encoded.indices).take(folded.indices), encoded.dictionary


def fold_word(word: str) -> str:
    letters = (_LIGATURES.get(character) or _fold_character(character) for character in word)
    return "".join(letters).replace(_DELETED, "").strip()


def fold_forms(forms: pa.Array) -> pa.Array:
    """Vectorized `fold_word` for `forms` without newlines. A lookup table is faster than `str.translate`."""
    single_list = pa.ListArray.from_arrays([0, len(forms)], forms)
    text = pc.binary_join(single_list, _FORM_SEPARATOR)[0].as_py()
    for ligature, letters in _LIGATURES.items():
        text = text.replace(ligature, letters)
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    table = np.zeros(sys.maxunicode + 1, np.uint32)
    table[codes] = 1
    for code in np.flatnonzero(table):
        table[code] = ord(_fold_character(chr(code)))
    codes = table[codes]
    folded = pa.array([codes[codes != ord(_DELETED)].tobytes().decode("utf-32-le")])
    return pc.utf8_trim_whitespace(pc.split_pattern(folded, _FORM_SEPARATOR).values[: len(forms)])


@cache
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "M" or _IGNORED_CHARACTER.match(character):
        return _DELETED
    if category[0] not in "LN" or category == "Lm":
        return character if character == _FORM_SEPARATOR else " "
    # A Hangul syllable decomposes into several letters, not into a letter and its marks.
    parts = unicodedata.normalize("NFD", character)
    letter = (parts[0] if all(map(unicodedata.combining, parts[1:])) else character).lower()[0]
    return _LETTER_VARIANTS.get(letter, letter)


def hash_words(words: Sequence[str]) -> np.ndarray:
    """CRC-32, which unlike `hash` is the same in every process."""
    return np.array([zlib.crc32(word.encode()) for word in words], "<u4")


def hash_ngrams(words: np.ndarray, length: int) -> np.ndarray:
    """One hash for each n-gram of `length` words."""
    hashes = np.empty(max(0, len(words) - length + 1), np.uint64)
    for start in range(0, len(hashes), _BLOCK_SIZE):  # A block fits in the CPU cache.
        end = min(start + _BLOCK_SIZE, len(hashes))
        hashes[start:end] = hash_columns([words[start + offset : end + offset] for offset in range(length)])
    return hashes


def hash_columns(columns: list[np.ndarray]) -> np.ndarray:
    hashes = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        hashes += column.view(np.uint32)
        hashes *= _HASH_MULTIPLIER
    return hashes
