"""Assigns each sentence to training or validation, or drops it with a reason."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.author import AuthorCorpus, find_sentences_by_path
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.duplicates import find_duplicate_sentences, find_first_occurrences, group_works
from stichos.data_prep.corpus.overlap import HeldOutText, expand_to_repeats, find_ngram_overlaps
from stichos.data_prep.text.folding import fold_texts, index_sentences

# A small author corpus gets more than `validation_share`, up to these limits.
_AUTHOR_VALIDATION_WORDS, _MAX_AUTHOR_VALIDATION_FRACTION = 5000, 0.1
# A larger work is more valuable as training text.
_MAX_HELD_OUT_WORK_FRACTION = 1 / 3

logger = logging.getLogger("stichos")


class SentenceAssignment(IntEnum):
    """The lowercase member names are keys in corpus.json."""

    TRAIN = 0
    VALIDATION = 1
    DUPLICATE = 2
    REPEATS_TAGGER_TEXT = 3
    REPEATS_VALIDATION = 4
    AUTHORS_TEST = 5


class CorpusSplit(NamedTuple):
    assignments: np.ndarray
    document_works: list[str]
    validation_works: set[str]
    is_by_author: np.ndarray
    """A mask over sentences. All true if `data.author` is unset."""


def split_corpus(corpus: Corpus, held_out: HeldOutText, config: DataConfig) -> CorpusSplit:
    """`held_out` contains the tagger's dev and test sentences."""
    segmentations = index_sentences(held_out.list_segmentations())
    text, tagger_text = fold_texts([(corpus.forms, corpus.chunks, corpus.sentence_bounds), segmentations])
    assignments = np.full(len(corpus.sentence_lengths), SentenceAssignment.TRAIN, np.int8)

    with ThreadPoolExecutor(1) as executor:
        repeats_tagger_text = executor.submit(held_out.find_repeats, text, tagger_text)
        first_occurrences = find_first_occurrences(text)
    assignments[repeats_tagger_text.result()] = SentenceAssignment.REPEATS_TAGGER_TEXT
    works = group_works(corpus, text, first_occurrences)
    if config.deduplicate:
        assignments[find_duplicate_sentences(text, first_occurrences)] = SentenceAssignment.DUPLICATE
    del first_occurrences

    is_by_author, fraction = np.ones(len(assignments), bool), config.validation_share
    if config.author:
        is_by_author = find_sentences_by_path(corpus, config.author, "data.author")
        is_test = np.zeros_like(is_by_author)
        author = AuthorCorpus.from_corpus(corpus, is_by_author, config.language)
        is_test[author.select_held_out_sentences(config.author_sentences)] = True
        repeats_test = expand_to_repeats(text, is_test)
        assignments[repeats_test & (assignments == SentenceAssignment.TRAIN)] = SentenceAssignment.AUTHORS_TEST
        author_word_count = corpus.sentence_word_counts[is_by_author].sum()
        fraction = max(fraction, min(_MAX_AUTHOR_VALIDATION_FRACTION, _AUTHOR_VALIDATION_WORDS / author_word_count))

    is_usable = assignments == SentenceAssignment.TRAIN
    # Validating only on the author makes the search select the best model for that author.
    is_eligible = is_usable & is_by_author
    selected = select_held_out_works(works, corpus.sum_by_document(corpus.sentence_word_counts * is_eligible), fraction)
    if selected:
        validation = is_eligible & np.array([work in selected for work in works])[corpus.sentence_documents]
    else:
        logger.info("Data: there are too few works to hold one out, so the end of each file is used for validation")
        validation = _select_document_tails(corpus.sentence_documents, is_eligible, fraction)
    assignments[is_usable & find_ngram_overlaps(text, validation)] = SentenceAssignment.REPEATS_VALIDATION
    assignments[validation] = SentenceAssignment.VALIDATION
    return CorpusSplit(assignments, works, selected, is_by_author)


def select_held_out_works(works: Iterable[str], word_counts: Iterable[int], fraction: float) -> set[str]:
    """Select works that total about `fraction` of the words; empty if no work is small enough.

    `works` and `word_counts` have one item per document. No seed is involved, so that searches are comparable.
    """
    counts: Counter[str] = Counter()
    for work, size in zip(works, word_counts, strict=True):
        counts[work] += size
    sizes = +counts
    target_size = fraction * sizes.total()

    selected, remaining_size = set(), target_size
    for work in sorted(sizes, key=lambda work: hashlib.sha256(PurePath(work).name.encode(errors="replace")).digest()):
        if sizes[work] <= remaining_size:
            selected.add(work)
            remaining_size -= sizes[work]
    if remaining_size <= target_size / 2:
        return selected
    # The selected works are too small for a reliable metric, so add the smallest remaining work.
    smallest = min(sizes.keys() - selected, key=lambda work: (sizes[work], work))
    return selected | {smallest} if sizes[smallest] <= sizes.total() * _MAX_HELD_OUT_WORK_FRACTION else set()


def _select_document_tails(sentence_documents: np.ndarray, is_usable: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of the last `fraction` of each document's usable sentences, for a corpus with too few works."""
    sentences = np.flatnonzero(is_usable)
    selected = np.zeros_like(is_usable)
    for document in np.split(sentences, np.flatnonzero(np.diff(sentence_documents[sentences])) + 1):
        selected[document[int(len(document) * (1 - fraction)) :]] = True
    return selected
