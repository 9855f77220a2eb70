"""An author's vocabulary statistics, with Cook's two estimates of unseen words: Good-Turing and a fitted curve."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from scipy.optimize import minimize_scalar

from stichos.data_prep.config import DataConfig, Language
from stichos.data_prep.corpus.author import AuthorCorpus, find_sentences_by_path
from stichos.data_prep.corpus.concordance import Concordance
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.loading import read_corpus

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# The frequency spectrum counts the words that occur 1, 2, ... `_SPECTRUM_SIZE` times.
_SPECTRUM_SIZE = 10
_TOP_WORD_COUNT = 10
_EXPONENT_BOUNDS = 0.01, 40
# The curve has three parameters.
_MIN_NONZERO_BINS = 4


def read_corpus_paths(paths: Paths, language: Language, encoding: str) -> Corpus:
    entries = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return read_corpus(DataConfig.from_arguments(corpus=entries, language=language, encoding=encoding))


def read_author(paths: Paths, files: Sequence[str], language: Language, encoding: str) -> tuple[Corpus, AuthorCorpus]:
    corpus = read_corpus_paths(paths, language, encoding)
    patterns = [files] if isinstance(files, str) else files or ["*"]
    return corpus, AuthorCorpus.from_corpus(corpus, find_sentences_by_path(corpus, patterns, "--files"), language)


def compute_vocabulary_statistics(text: Concordance) -> dict[str, Any]:
    spectrum = np.bincount(text.counts.clip(max=_SPECTRUM_SIZE + 1), minlength=_SPECTRUM_SIZE + 2)[1:-1].tolist()
    hapax_count, top_indices = spectrum[0], np.argsort(-text.counts, kind="stable")[:_TOP_WORD_COUNT]
    return {
        "words": len(text.words),
        "distinct_words": int(np.count_nonzero(text.counts)),
        "hapaxes": hapax_count,
        "good_turing": hapax_count / len(text.words),
        "frequencies": [{"occurrences": frequency, "words": count} for frequency, count in enumerate(spectrum, 1)],
        "curve": _fit_curve(spectrum) if hapax_count and np.count_nonzero(spectrum) >= _MIN_NONZERO_BINS else None,
        "commonest": [{"text": text.forms[index].as_py(), "count": int(text.counts[index])} for index in top_indices],
    }


def _fit_curve(spectrum: Sequence[int]) -> dict[str, float]:
    """Fit `c0 + c·x^m` by least squares, where x runs from 1 for the last bin of `spectrum` to 10 for hapaxes."""
    x, counts = np.arange(1, _SPECTRUM_SIZE + 1) / _SPECTRUM_SIZE, np.array(spectrum[::-1], float)

    # For a fixed exponent the fit is linear, so only the exponent is optimized, and it needs no initial value.
    def compute_squared_error(exponent: float) -> float:
        return float(((polyval(x**exponent, polyfit(x**exponent, counts, 1)) - counts) ** 2).sum())

    m = float(minimize_scalar(compute_squared_error, bounds=_EXPONENT_BOUNDS, options={"xatol": 1e-9}).x)
    c0, c = (polyfit(x**m, counts, 1) / [1, _SPECTRUM_SIZE**m]).tolist()
    return {"c0": c0, "c": c, "m": m, "unseen_words": max(0, round(c0 + c * (_SPECTRUM_SIZE + 1) ** m))}
