"""Computes the relative probabilities of variant readings."""

import itertools
import statistics
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

import numpy as np
import regex
from scipy.special import log_softmax

from stichos.data_prep.readers.apparatus import ApparatusEntry
from stichos.data_prep.text.markup import Variation
from stichos.data_prep.text.normalization import EDITORIAL_SIGNS, INVISIBLE_CHARACTERS
from stichos.data_prep.text.segmentation import is_punctuation, split_sentences
from stichos.philology.scorer import Tokens, WordScorer

# A reading also changes the probabilities of adjacent words, so this many are scored on either side.
_NEIGHBOR_WORD_COUNT = 4
# Every word lowers a sum of log-probabilities, so this fraction of the local mean is subtracted per word.
# It is below 1, because the words that scribes add or omit mostly have high probabilities.
_LENGTH_NORMALIZATION_WEIGHT = 0.75
# The summed terms are correlated. At this scale, a reading above 90% was the editor's choice in 9 of 10 cases.
_INVERSE_TEMPERATURE = 0.2
_LEADING_LETTERS = regex.compile(rf"^[\p{{L}}\p{{M}}{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]*")

# The tokens of each word of a reading and its context.
_EncodedText = tuple[Tokens, ...]


class ScoredReading(TypedDict):
    place: int
    text: str
    log_prob: float
    frequency: int | None
    is_lemma: NotRequired[bool]
    witnesses: NotRequired[list[str]]
    line: NotRequired[int]


def compare_readings(scorer: WordScorer, entries: Iterable[ApparatusEntry]) -> Iterator[ScoredReading]:
    """Yield each entry's readings in descending order of probability. An entry's `attestations` may be empty."""
    for number, (variation, attestations) in enumerate(entries, start=1):
        texts = [_encode_reading(scorer, variation, reading) for reading in variation.readings]
        # Readings with identical tokens are scored as one, and each reports the full probability.
        distinct = list(dict.fromkeys(texts))
        log_probs = _score_texts(scorer, distinct)[list(map(distinct.index, texts))]
        for index in np.argsort(-log_probs, kind="stable"):
            text = variation.readings[index]
            frequency = scorer.get_frequency(_expand_to_whole_words(variation, text))
            reading = ScoredReading(place=number, text=text, log_prob=float(log_probs[index]), frequency=frequency)
            if attestations:
                reading["is_lemma"], reading["witnesses"], reading["line"] = attestations[index]
            yield reading


def _score_texts(scorer: WordScorer, texts: list[_EncodedText]) -> np.ndarray:
    """Return log-probabilities normalized over `texts`, from the words in which they differ and their neighbors."""
    prefix_length = _count_common_prefix(texts)
    suffix_length = _count_common_prefix([text[prefix_length:][::-1] for text in texts])
    start = max(0, prefix_length - _NEIGHBOR_WORD_COUNT)
    windows = [scorer.add_contexts(text)[start : len(text) - suffix_length + _NEIGHBOR_WORD_COUNT] for text in texts]
    log_probs = iter(scorer.compute_log_probs(list(itertools.chain.from_iterable(windows))))
    variant_terms, neighbor_terms = [], []
    for text, window in zip(texts, windows, strict=True):
        terms = list(itertools.islice(log_probs, len(window)))
        variant_start, variant_end = prefix_length - start, len(text) - suffix_length - start
        variant_terms.append(terms[variant_start:variant_end])
        neighbor_terms.append(terms[:variant_start] + terms[variant_end:])
    mean = statistics.fmean([*itertools.chain(*neighbor_terms)] or [*itertools.chain(*variant_terms)] or [0])
    scores = [
        sum(variant + neighbors) - _LENGTH_NORMALIZATION_WEIGHT * mean * len(variant)
        for variant, neighbors in zip(variant_terms, neighbor_terms, strict=True)
    ]
    return log_softmax(_INVERSE_TEMPERATURE * np.array(scores))


def _count_common_prefix(texts: list[_EncodedText]) -> int:
    return len(list(itertools.takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))))


def _encode_reading(scorer: WordScorer, variation: Variation, reading: str) -> _EncodedText:
    """Encode `reading` with up to `predictor.capacity` words of context on either side."""
    (before, _, after), max_words = variation, scorer.predictor.capacity
    if not reading and is_punctuation(after[:1]) and not after[0].isspace():
        before = before.rstrip()
    before = before[len(before.rsplit(None, max_words)[0]) :] if len(before.split()) > max_words else before
    after = after[: -len(after.split(None, max_words)[-1])] if len(after.split()) > max_words else after
    words = list(itertools.chain.from_iterable(split_sentences(before + reading + after, scorer.language)))
    return tuple(filter(None, scorer.encoder.encode_words(words)))


def _expand_to_whole_words(variation: Variation, reading: str) -> str:
    """`reading` may be part of a word, as in `anima{l|}`."""
    reversed_prefix, suffix = (_LEADING_LETTERS.findall(side)[0] for side in (variation.before[::-1], variation.after))
    return reversed_prefix[::-1] + reading + suffix
