"""The in-memory corpus: each distinct chunk is stored once, and arrays of indices refer to it."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stichos.data_prep.text.arrays import compute_bounds, sum_segments


class DocumentInfo(NamedTuple):
    """The metadata of a document whose text is in a Corpus."""

    source_index: int
    """The index of the document's entry in `data.corpus`."""
    path: Path
    work: str
    noise_word_count: int = 0
    """The count of numbers and foreign words that cleaning removed."""


@dataclass(frozen=True)
class Corpus:
    forms: pa.Array
    is_word: np.ndarray
    """For each form, whether it is a word rather than punctuation."""
    chunks: np.ndarray
    """The running text, as indices into `forms`."""
    sentence_lengths: np.ndarray
    sentence_documents: np.ndarray
    """Indices into `documents`, in ascending order."""
    follows_gap: np.ndarray
    """For each sentence, whether it starts a document or follows missing text."""
    documents: list[DocumentInfo]

    @cached_property
    def sentence_bounds(self) -> np.ndarray:
        return compute_bounds(self.sentence_lengths)

    @cached_property
    def sentence_word_counts(self) -> np.ndarray:
        return self.sum_by_sentence(self.is_word)

    def sum_by_sentence(self, form_values: np.ndarray) -> np.ndarray:
        return sum_segments(form_values[self.chunks], self.sentence_bounds)

    def sum_by_document(self, sentence_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.sentence_documents, sentence_values, len(self.documents)).astype(np.int64)

    def get_chunks(self, sentence_mask: np.ndarray) -> np.ndarray:
        return self.chunks[np.repeat(sentence_mask, self.sentence_lengths)]

    def select_sentences(self, sentence_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chunks and sentence bounds of the sentences in `sentence_mask`."""
        return self.get_chunks(sentence_mask), compute_bounds(self.sentence_lengths[sentence_mask])


def merge_corpora(parts: list[Corpus]) -> Corpus:
    """Concatenate `parts`, sorted by source and file name so that the result is independent of archive order."""
    forms = pa.chunked_array([part.forms for part in parts]).dictionary_encode()
    distinct = forms.chunks[-1].dictionary
    is_word = np.zeros(len(distinct), bool)
    spans: list[tuple[DocumentInfo, Corpus, np.ndarray, int, int]] = []
    for part, encoded in zip(parts, forms.chunks, strict=True):
        form_ids = encoded.indices.to_numpy()
        is_word[form_ids] = part.is_word
        bounds = np.searchsorted(part.sentence_documents, np.arange(len(part.documents) + 1)).tolist()
        for document, (first, end) in zip(part.documents, itertools.pairwise(bounds), strict=True):
            spans.append((document, part, form_ids, first, end))
    spans.sort(key=lambda span: (span[0].source_index, span[0].path.name, span[0].work))

    chunks, offset = np.empty(sum(len(part.chunks) for part in parts), np.int32), 0
    for _, part, form_ids, first, end in spans:
        text = part.chunks[part.sentence_bounds[first] : part.sentence_bounds[end]]
        chunks[offset : offset + len(text)] = form_ids[text]
        offset += len(text)
    return Corpus(
        forms=distinct,
        is_word=is_word,
        chunks=chunks,
        sentence_lengths=np.concatenate([part.sentence_lengths[first:end] for _, part, _, first, end in spans]),
        sentence_documents=np.repeat(np.arange(len(spans)), [end - first for *_, first, end in spans]),
        follows_gap=np.concatenate([part.follows_gap[first:end] for _, part, _, first, end in spans]),
        documents=[span[0] for span in spans],
    )
