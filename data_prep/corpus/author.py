"""Selects one author's sentences in a corpus, and the evaluation sentences among them by Cook's criteria."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from stichos.data_prep.config import Language
from stichos.data_prep.corpus.concordance import Concordance
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.duplicates import find_copied_documents
from stichos.data_prep.errors import InputError
from stichos.data_prep.text.arrays import sum_segments
from stichos.data_prep.text.folding import fold_texts, hash_words
from stichos.data_prep.text.normalization import EDITORIAL_SIGNS, INVISIBLE_CHARACTERS

MIN_CANDIDATE_TOKENS, MAX_CANDIDATE_TOKENS = 8, 23
MIN_WORD_OCCURRENCES = 4

# A shorter sentence cannot be detected in the training text.
_MIN_CANDIDATE_WORDS = 5
_PUNCTUATION = rf"[^\pL\pM\pN{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]"
_ELISION = r"\p{Greek}\pM*['’᾽᾿]"
_MAX_LISTED_NAMES = 3
_SAMPLE_WORDS = 1000

logger = logging.getLogger("stichos")


def matches_any_pattern(path: PurePath, patterns: Sequence[str]) -> bool:
    return any(PurePath(pattern).parts and path.match(pattern, case_sensitive=False) for pattern in patterns)


def find_sentences_by_path(corpus: Corpus, patterns: Sequence[str], key: str) -> np.ndarray:
    """A mask of the sentences whose file path matches any of `patterns`. `key` names them in an error."""
    paths = [document.path for document in corpus.documents]
    for pattern in patterns:
        if not any(matches_any_pattern(path, [pattern]) for path in paths):
            names = ", ".join(list(dict.fromkeys(path.name for path in paths))[:_MAX_LISTED_NAMES])
            raise InputError(f"{key}: no file matches {pattern}. Use a glob such as 'cicero.*'. Files include {names}.")
    return np.array([matches_any_pattern(path, patterns) for path in paths])[corpus.sentence_documents]


class AuthorCorpus(NamedTuple):
    concordance: Concordance
    candidates: np.ndarray
    """Corpus indices of the author's distinct sentences of eligible length, in a deterministic pseudorandom order."""
    has_frequent_words: np.ndarray
    """For each candidate, whether every word occurs at least MIN_WORD_OCCURRENCES times (Cook's filter)."""

    @classmethod
    def from_corpus(cls, corpus: Corpus, sentence_mask: np.ndarray, language: Language) -> "AuthorCorpus":
        """Second editions are excluded: they would double the counts, so none of their words would be a hapax."""
        (folded,) = fold_texts([(corpus.forms, *corpus.select_sentences(sentence_mask))])
        copies = np.flatnonzero(sentence_mask)[find_copied_documents(folded, corpus.sentence_documents[sentence_mask])]
        for document in np.unique(corpus.sentence_documents[copies]):
            logger.info("Not counted for the author: %s mostly repeats other files", corpus.documents[document].path)
        sentence_mask = sentence_mask.copy()
        sentence_mask[copies] = False
        chunks, bounds = corpus.select_sentences(sentence_mask)
        text = Concordance.from_chunks(corpus.forms, chunks, bounds, language)
        punctuation = pc.count_substring_regex(corpus.forms, _PUNCTUATION).to_numpy()
        elisions = pc.count_substring_regex(corpus.forms, _ELISION).to_numpy()
        word_counts = np.diff(text.bounds)
        token_counts = word_counts + sum_segments((punctuation - elisions)[chunks], bounds)
        has_eligible_length = (token_counts >= MIN_CANDIDATE_TOKENS) & (token_counts <= MAX_CANDIDATE_TOKENS)
        eligible = np.flatnonzero(has_eligible_length & (word_counts >= _MIN_CANDIDATE_WORDS))
        # Rank by content hash, so that training and a later evaluation agree regardless of file names and order.
        hashes = hash_words(text.forms.to_pylist())[text.words]
        ranks = [zlib.crc32(hashes[text.bounds[index] : text.bounds[index + 1]]) for index in eligible]
        order = eligible[np.unique(ranks, return_index=True)[1]]
        rare_words = sum_segments((text.counts < MIN_WORD_OCCURRENCES)[text.words], text.bounds)
        return cls(text, np.flatnonzero(sentence_mask)[order], rare_words[order] == 0)

    def sample_text(self) -> str:
        text = self.concordance
        return " ".join(text.forms.take(text.words[:: len(text.words) // _SAMPLE_WORDS + 1]).to_pylist())

    def select_held_out_sentences(self, count: int) -> np.ndarray:
        """The first `count` candidates with and without Cook's filter; at most 10% of the author's sentences."""
        count = min(count, (len(self.concordance.bounds) - 1) // 20)
        return np.union1d(self.candidates[:count], self.candidates[self.has_frequent_words][:count])
