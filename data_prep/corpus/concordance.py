"""A text as word ids, for counting words and phrases."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from stichos.data_prep.config import Language
from stichos.data_prep.text.arrays import blank_unused_forms, expand_chunks
from stichos.data_prep.text.normalization import build_normalizer, normalize_forms, normalize_words
from stichos.data_prep.text.segmentation import WORD_PATTERN

_WORD = regex.compile(WORD_PATTERN)
_ACUTE, _GRAVE = "\u0301\u0300"
_SECOND_ACCENT = regex.compile(f"(?<=[{_ACUTE}\u0342].+){_ACUTE}")


def to_canonical_forms(texts: Sequence[str], language: Language, strip_accents: bool = False) -> list[list[str]]:
    """Split each text into normalized lowercase words, without accent changes caused by neighboring words."""
    normalizer = build_normalizer(language, lowercase=True, strip_accents=strip_accents)
    normalized = normalize_words(normalizer, [" ".join(text.split()) for text in texts])
    return [_split_canonical_forms(text, language) for text in normalized]


def _split_canonical_forms(normalized: str, language: Language) -> list[str]:
    words = [normalized] if normalized.isalpha() else _WORD.findall(normalized)
    return list(map(_restore_lexical_accent, words)) if language == "grc" else words


def _restore_lexical_accent(word: str) -> str:
    decomposed = unicodedata.normalize("NFD", word).replace(_GRAVE, _ACUTE)
    if decomposed.count(_ACUTE) + decomposed.count("\u0342") > 1:
        decomposed = _SECOND_ACCENT.sub("", decomposed)
    return unicodedata.normalize("NFC", decomposed)


@dataclass(frozen=True)
class Concordance:
    forms: pa.Array
    """The distinct canonical forms."""
    words: np.ndarray
    """The running text, as indices into `forms`."""
    bounds: np.ndarray

    @classmethod
    def from_chunks(
        cls, forms: pa.Array, chunks: np.ndarray, bounds: np.ndarray, language: Language, strip_accents: bool = False
    ) -> "Concordance":
        """Build from unnormalized text in the representation of `Corpus`."""
        normalizer = build_normalizer(language, lowercase=True, strip_accents=strip_accents)
        normalized = normalize_forms(blank_unused_forms(forms, chunks), normalizer, language).to_pylist()
        parts = pa.array((_split_canonical_forms(form, language) for form in normalized), pa.list_(pa.string()))
        encoded = parts.values.dictionary_encode()
        words, bounds = expand_chunks(pa.ListArray.from_arrays(parts.offsets, encoded.indices), chunks, bounds)
        return cls(encoded.dictionary, words, bounds)

    def sort_forms(self) -> "Concordance":
        """Return the same text with word ids in alphabetical order."""
        order = pc.sort_indices(self.forms).to_numpy()
        return Concordance(self.forms.take(order), np.argsort(order).astype(np.int32)[self.words], self.bounds)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.words, minlength=len(self.forms))

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {form: word_id for word_id, form in enumerate(self.forms.to_pylist())}

    def count_phrase(self, phrase: Sequence[str]) -> int:
        """Count the occurrences of `phrase`, a sequence of canonical forms, within sentences."""
        if not all(word in self._word_ids for word in phrase):
            return 0
        word_ids = [self._word_ids[word] for word in phrase]
        rarest = int(self.counts[word_ids].argmin())
        starts = np.flatnonzero(self.words == word_ids[rarest]) - rarest
        starts = starts[starts >= 0]
        starts = starts[starts + len(word_ids) <= self.bounds[self.bounds.searchsorted(starts, side="right")]]
        return int((self.words[starts[:, None] + np.arange(len(word_ids))] == word_ids).all(1).sum())
