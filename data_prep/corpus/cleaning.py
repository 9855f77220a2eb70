"""Splits documents into sentences, rejoins hyphenated words, and removes numbers and foreign text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stichos.data_prep.config import Language
from stichos.data_prep.corpus.corpus import Corpus, DocumentInfo
from stichos.data_prep.errors import SkippedFile, SkipReason
from stichos.data_prep.languages import get_rule_set
from stichos.data_prep.readers.document import Document
from stichos.data_prep.text import segmentation
from stichos.data_prep.text.arrays import match_regex, sum_segments
from stichos.data_prep.text.noise import MODERN_WORD, ChunkKind, classify_chunks, is_other_language

# The kinds of separator before a chunk. Each implies the lower ones.
_SPACE, _BREAK, _GAP = range(3)

# Line numbers, marginal notes and line-initial quotation marks may occur inside a hyphenated word.
_MARGINALIA = {"grc": r"[0-9A-Za-z.,|\[\]()]{1,12}", "la": r"[0-9.|\[\]()]{1,12}"}
_QUOTES = r"(?:[\"“”„‟‘»«]|,,)?\s*"
# Lowercase letters without a breathing.
_GREEK_MEDIAL_LETTER = "[ά-ώϲ\u1f70-\u1f7d\u1fb2-\u1fb7\u1fc2-\u1fc7\u1fd2-\u1fd7\u1fe2-\u1fe7\u1ff2-\u1ff7]"
_HYPHENATION = {
    language: re.compile(
        r"[-\u2010\u00ad¬](?<=[^\W\d_ς].|[\u0300-\u036f\]].)"
        rf"(?:[\s\ufeff]++(?:{marginalia}\s++){{0,6}}{_QUOTES}(?={lowercase})|[^\S\n]*\n\s*+(?=[^\W\d_]))"
    )
    for (language, marginalia), lowercase in zip(_MARGINALIA.items(), (_GREEK_MEDIAL_LETTER, "[a-z]"), strict=True)
}
# A sentence that consists of one Greek numeral or capital is a section number.
_SECTION_NUMBER = "^(\\p{Greek}{1,4}[\u0374\u0384\u02b9]|[Α-Ω])\\.$"


def clean_documents(documents: list[Document], source_id: int, language: Language) -> tuple[Corpus, list[SkippedFile]]:
    """Returns a corpus in the original spelling, and a record of each document with no text in `language`."""
    forms, chunks, separators, document_bounds = _split_chunks(documents, language)
    forms, form_kinds = classify_chunks(forms, language)
    ends = match_regex(forms, segmentation.SENTENCE_END[get_rule_set(language)])
    if language == "la":
        ends &= ~match_regex(forms, segmentation.ABBREVIATED_CHUNK)
    kinds = form_kinds[chunks]

    counted_kinds = (ChunkKind.WORD, ChunkKind.FOREIGN, ChunkKind.NUMBER)
    native, foreign, numbers = (sum_segments(kinds == kind, document_bounds) for kind in counted_kinds)
    modern = sum_segments((match_regex(forms, MODERN_WORD) & (language == "la"))[chunks], document_bounds)
    is_wrong_language = is_other_language(native, foreign, modern)

    separators[kinds == ChunkKind.LACUNA] = _GAP
    is_removed = np.repeat(is_wrong_language, np.diff(document_bounds))
    is_removed |= _find_foreign_sentences(kinds, ends[chunks] & (kinds != ChunkKind.NUMBER), separators, language)
    separators[is_removed] = _GAP
    # Greek words in a Latin text are the author's. Latin words in a Greek edition are editorial or OCR errors.
    is_kept = ~is_removed & (kinds <= (ChunkKind.FOREIGN if language == "la" else ChunkKind.PUNCTUATION))
    is_kept[_find_final_numbers(forms, chunks, kinds, separators)] = True

    positions = np.flatnonzero(is_kept)
    chunks, separators = chunks[positions], _merge_separators(separators, positions)

    is_word = (form_kinds == ChunkKind.WORD) | (form_kinds == ChunkKind.FOREIGN)
    bounds = _compute_sentence_bounds(ends[chunks], separators)
    is_sentence = sum_segments((is_word & ~match_regex(forms, _SECTION_NUMBER))[chunks], bounds) > 0
    sentences = np.flatnonzero(is_sentence)
    # A sentence without words comes from stray periods, which indicate lost text.
    leading_separators = _merge_separators(np.where(is_sentence, separators[bounds[:-1]], _GAP), sentences)
    document_indices = np.searchsorted(document_bounds, positions[bounds[sentences]], side="right") - 1
    kept_counts = np.bincount(document_indices, sum_segments(is_word[chunks], bounds)[sentences], len(documents))
    noise = native + foreign + numbers - kept_counts
    corpus = Corpus(
        forms=forms,
        is_word=is_word,
        chunks=chunks[np.repeat(is_sentence, np.diff(bounds))],
        sentence_lengths=np.diff(bounds)[sentences].astype(np.int32),
        sentence_documents=(np.cumsum(kept_counts > 0) - 1)[document_indices],
        follows_gap=leading_separators == _GAP,
        documents=[
            DocumentInfo(source_id, documents[index].path, documents[index].work, int(noise[index]))
            for index in np.flatnonzero(kept_counts)
        ],
    )
    empty_indices = np.flatnonzero(kept_counts == 0)
    return corpus, [_make_skip_record(documents[index], language, is_wrong_language[index]) for index in empty_indices]


def _split_chunks(documents: list[Document], language: Language) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the forms, the chunks, the separator before each chunk, and the document bounds."""
    blocks, leading_separators, first_blocks = [], [], [0]
    for document in documents:
        for passage in document.passages:
            parts = passage.split(segmentation.SENTENCE_BREAK)
            blocks += [_HYPHENATION[language].sub("", part) for part in parts] if language in _HYPHENATION else parts
            leading_separators += [_GAP] + [_BREAK] * (len(parts) - 1)
        first_blocks.append(len(blocks))
    split = pc.utf8_split_whitespace(pa.array(blocks, pa.string()))
    encoded, offsets = split.values.dictionary_encode(), split.offsets.to_numpy()
    separators = np.full(len(encoded), _SPACE, np.int8)
    separators[offsets[:-1]] = leading_separators  # Every block has at least one chunk, possibly empty.
    return encoded.dictionary, encoded.indices.to_numpy(), separators, offsets[first_blocks]


def _find_final_numbers(forms: pa.Array, chunks: np.ndarray, kinds: np.ndarray, separators: np.ndarray) -> np.ndarray:
    """The positions of numbers directly after a word. Only a number's period remains, and it ends the sentence."""
    positions = np.flatnonzero((kinds == ChunkKind.NUMBER) & (separators == _SPACE))
    positions = positions[(kinds[positions - 1] == ChunkKind.WORD)]
    return positions[match_regex(forms.take(chunks[positions - 1]), r"\pL\pM*$")]


def _find_foreign_sentences(
    kinds: np.ndarray, ends: np.ndarray, separators: np.ndarray, language: Language
) -> np.ndarray:
    """A mask of the chunks in foreign sentences, such as a preface or an apparatus that OCR merged into the text."""
    bounds = _compute_sentence_bounds(ends, separators)
    foreign, native = (sum_segments(kinds == kind, bounds) for kind in (ChunkKind.FOREIGN, ChunkKind.WORD))
    is_foreign = (foreign > native) & (language == "grc" or native == 0)
    return np.repeat(is_foreign, np.diff(bounds))


def _compute_sentence_bounds(ends: np.ndarray, separators: np.ndarray) -> np.ndarray:
    starts = separators >= _BREAK
    starts[1:] |= ends[:-1]
    bounds = np.flatnonzero(np.append(starts, True))
    too_long = np.flatnonzero(np.diff(bounds) > segmentation.MAX_SENTENCE_CHUNKS)
    split_points = [np.arange(bounds[index], bounds[index + 1], segmentation.MAX_SENTENCE_CHUNKS) for index in too_long]
    return np.unique(np.concatenate([bounds, *split_points])) if split_points else bounds


def _merge_separators(separators: np.ndarray, kept_indices: np.ndarray) -> np.ndarray:
    """For each item in `kept_indices`, the maximum separator since the previous kept item."""
    if not len(kept_indices):
        return separators[:0]
    return np.maximum.reduceat(separators[: kept_indices[-1] + 1], np.append(0, kept_indices[:-1] + 1))


def _make_skip_record(document: Document, language: Language, is_wrong_language: bool) -> SkippedFile:
    path = str(document.path)
    if is_wrong_language:
        hint = "Set the language (data.language or --language) to the text's ISO 639 code."
        message = f"{path} is not in {segmentation.SCRIPTS[language]}. {hint}"
        return SkippedFile(path, SkipReason.OTHER_LANGUAGE, message)
    return SkippedFile(path, SkipReason.NO_TEXT, f"{path} contains no words. Check that it is not empty.")
