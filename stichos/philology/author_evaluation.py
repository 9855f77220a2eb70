"""Cook's evaluation: masked-word accuracy on an author's sentences, and the ranks of out-of-vocabulary predictions."""

import itertools
import logging
import random
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stichos.data_prep.corpus.author import MAX_CANDIDATE_TOKENS, MIN_CANDIDATE_TOKENS, AuthorCorpus
from stichos.data_prep.corpus.concordance import to_canonical_forms
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.errors import InputError
from stichos.data_prep.text.enclitics import is_enclitic
from stichos.data_prep.text.markup import Gap, GappedPassage
from stichos.data_prep.text.segmentation import Word, split_sentences
from stichos.philology.infilling import MaskedPassage
from stichos.philology.scorer import WordScorer

_TOP_K, _SINGLE_TOKEN_COUNT = 10, 2000
_MAX_CONTEXT_SENTENCES = 3
_LOG_INTERVAL_SENTENCES = 250

logger = logging.getLogger("stichos")


class _SentenceResult(NamedTuple):
    rank: int | None
    baseline_rank: int | None
    first_oov_rank: int
    third_oov_rank: int
    """The rank of the third prediction that is not in the author's vocabulary."""


class AuthorEvaluator:
    def __init__(self, scorer: WordScorer, corpus: Corpus, author: AuthorCorpus, use_context: bool) -> None:
        self._scorer, self._corpus, self._author, self._use_context = scorer, corpus, author, use_context
        text = author.concordance
        self._word_counts: Counter[str] = Counter()
        for forms, count in zip(scorer.to_canonical_forms(text.forms.to_pylist()), text.counts.tolist(), strict=True):
            self._word_counts["".join(forms)] += count
        baseline = (word for word, _ in self._word_counts.most_common() if not is_enclitic(word, scorer.language))
        self._baseline_ranks = {word: rank for rank, word in enumerate(baseline, start=1)}

    def evaluate_model(self, max_sentences: int, training_index: TrainingIndex | None) -> dict[str, Any]:
        candidates, passes_filter = self._author.candidates, self._author.has_frequent_words
        subsets = {
            "with_filter": self._select_sentences(candidates[passes_filter], max_sentences, training_index),
            "without_filter": self._select_sentences(candidates, max_sentences, training_index),
        }
        indices, seen_count = subsets["without_filter"]
        if not indices and seen_count:
            raise InputError(f"the model was trained on all {seen_count:,} eligible sentences. Train with data.author.")
        if not indices:
            lengths = f"{MIN_CANDIDATE_TOKENS} to {MAX_CANDIDATE_TOKENS} words and punctuation marks"
            raise InputError(f"the author has 0 sentences of {lengths} to evaluate on. Pass more text.")
        all_indices = dict.fromkeys(index for indices, _ in subsets.values() for index in indices)
        results: dict[int, _SentenceResult] = {}
        for index in all_indices:
            if len(results) % _LOG_INTERVAL_SENTENCES == 0:
                logger.info("Evaluating: %s of %s sentences", f"{len(results):,}", f"{len(all_indices):,}")
            results[index] = self._evaluate_sentence(index)
        return {"is_training_text_known": bool(training_index and training_index.is_complete)} | {
            name: {"sentences": len(indices), "trained_on": seen_count if training_index else None}
            | (_summarize_results([results[index] for index in indices]) if indices else {})
            for name, (indices, seen_count) in subsets.items()
        }

    def _select_sentences(
        self, candidates: np.ndarray, max_count: int, training_index: TrainingIndex | None
    ) -> tuple[list[int], int]:
        """Return up to `max_count` of `candidates`, and the count skipped because `training_index` contains them."""
        indices, seen_count = list[int](), 0
        for index in candidates.tolist():
            if len(indices) == max_count:
                break
            forms = self._scorer.to_canonical_forms([self._get_text(index)])[0]
            if training_index and training_index.contains_words(forms):
                seen_count += 1
            elif self._find_maskable_indices(self._get_words(index)):
                indices.append(index)
        return indices, seen_count

    def _evaluate_sentence(self, index: int) -> _SentenceResult:
        scorer, words = self._scorer, self._get_words(index)
        rng = random.Random(" ".join(to_canonical_forms([self._get_text(index)], scorer.language)[0]))
        word_index = rng.choice(self._find_maskable_indices(words))
        before, after = (list(self._iterate_context(index, step)) if self._use_context else [] for step in (-1, 1))
        gap_index = sum(map(len, before)) + word_index
        passage = MaskedPassage(scorer, GappedPassage([*reversed(before), words, *after], {gap_index: Gap()}))
        predictions = list(passage.rank_words(gap_index, _TOP_K, _SINGLE_TOKEN_COUNT).predictions)
        target = "".join(scorer.to_canonical_forms([words[word_index].form])[0])
        oov_ranks = [rank for rank, word in enumerate(predictions, start=1) if word not in self._word_counts]
        oov_ranks += [len(predictions) + 1] * 3
        target_rank = predictions.index(target) + 1 if target in predictions else None
        return _SentenceResult(target_rank, self._baseline_ranks.get(target), oov_ranks[0], oov_ranks[2])

    def _find_maskable_indices(self, words: list[Word]) -> list[int]:
        """Exclude punctuation, numbers, enclitics and abbreviations."""
        language = self._scorer.language
        forms_by_word = to_canonical_forms([word.form for word in words], language)
        return [
            index
            for index, (word, forms) in enumerate(zip(words, forms_by_word, strict=True))
            if len(forms) == 1
            and not (word.form.endswith(".") or forms[0].isnumeric() or is_enclitic(forms[0], language))
        ]

    def _iterate_context(self, index: int, step: int) -> Iterator[list[Word]]:
        """Yield the sentences before (`step=-1`) or after (`step=1`) `index`, up to a gap in the text."""
        follows_gap = self._corpus.follows_gap
        for _ in range(_MAX_CONTEXT_SENTENCES):
            boundary = max(index, index + step)
            if boundary in (0, len(follows_gap)) or follows_gap[boundary]:
                return
            index += step
            yield self._get_words(index)

    def _get_text(self, index: int) -> str:
        start, end = self._corpus.sentence_bounds[index : index + 2]
        return " ".join(self._corpus.forms.take(self._corpus.chunks[start:end]).to_pylist())

    def _get_words(self, index: int) -> list[Word]:
        return list(itertools.chain.from_iterable(split_sentences(self._get_text(index), self._scorer.language)))


def _compute_accuracy(ranks: tuple[int | None, ...], top_k: int) -> float:
    return sum(rank is not None and rank <= top_k for rank in ranks) / len(ranks)


def _summarize_results(results: list[_SentenceResult]) -> dict[str, Any]:
    ranks, baseline_ranks, *oov_ranks = zip(*results, strict=True)
    first, third = ({"mean": statistics.fmean(values), "sd": statistics.pstdev(values)} for values in oov_ranks)
    cutoffs = {"for_95": round(first["mean"] + 2 * first["sd"]), "for_99": round(first["mean"] + 3 * first["sd"])}
    return {
        "top_1": _compute_accuracy(ranks, 1),
        "top_10": _compute_accuracy(ranks, _TOP_K),
        "baseline_top_1": _compute_accuracy(baseline_ranks, 1),
        "baseline_top_10": _compute_accuracy(baseline_ranks, _TOP_K),
        "oov_threshold": first,
        "unseen_word_threshold": third,
        "predictions_to_read": cutoffs,
        "true_word_among_them": {key: _compute_accuracy(ranks, cutoff) for key, cutoff in cutoffs.items()},
    }
