"""Ranks words for the gaps of a passage."""

import bisect
import itertools
import math
from typing import NamedTuple, TypedDict

import numpy as np

from stichos.data_prep.text.folding import fold_word
from stichos.data_prep.text.markup import Gap, GappedPassage
from stichos.philology.beam_search import BeamSearch, Prediction
from stichos.philology.scorer import Tokens, WordInContext, WordScorer, concatenate_tokens

# A prediction with at least this log-probability replaces its masks, as context for the other gaps.
_MIN_CONTEXT_LOG_PROB = math.log(0.5)
_PHRASE_BEAM_WIDTH = 8
# Extra candidates, because spellings of the same word are merged afterwards.
_EXTRA_CANDIDATE_COUNT = 100


class GapPrediction(TypedDict):
    gap: int
    text: str
    log_prob: float
    frequency: int | None


class Ranking(NamedTuple):
    predictions: dict[str, Prediction]
    """Keyed by canonical form, in descending order of probability."""
    total_mass: float
    """The probability mass of all words that match the gap."""


def fill_gaps(scorer: WordScorer, passage: GappedPassage, top_k: int, use_context: bool) -> list[GapPrediction]:
    masked, groups = MaskedPassage(scorer, passage, use_context), passage.adjacent_gaps
    phrases_by_start: dict[int, list[Prediction]] = {}
    # Gaps with more preserved letters go first, because their predictions are the most reliable context.
    for group in sorted(groups, key=lambda group: -len("".join(passage.gaps[group[0]].folded_fragments))):
        phrases_by_start[group[0]] = phrases = _fill_adjacent_gaps(masked, group, top_k)
        if phrases and phrases[0].log_prob >= _MIN_CONTEXT_LOG_PROB:
            masked.replace_masks(group, phrases[0].tokens)
    return [
        GapPrediction(gap=number, text=text, log_prob=log_prob, frequency=scorer.get_frequency(text))
        for number, group in enumerate(groups, start=1)
        for log_prob, _, text in phrases_by_start[group[0]]
    ]


class MaskedPassage:
    """A tokenized passage with one mask per gap. Indices count words from the start of the passage."""

    def __init__(self, scorer: WordScorer, passage: GappedPassage, use_context: bool = True) -> None:
        self.scorer, self.gaps, self._use_context = scorer, passage.gaps, use_context
        self._sentence_bounds = list(itertools.accumulate(map(len, passage.sentences), initial=0))
        # Any letter in a gap preserves the tokenization of the adjacent words.
        placeholder = "α" if scorer.language == "grc" else "a"
        words = itertools.chain.from_iterable(passage.sentences)
        self._words = scorer.encoder.encode_words(
            [word._replace(form=placeholder) if index in self.gaps else word for index, word in enumerate(words)]
        )
        for index in self.gaps:
            self._words[index] = (scorer.predictor.mask_id,)

    def replace_masks(self, gap_indices: list[int], tokens: Tokens) -> None:
        self._words[gap_indices[0] : gap_indices[-1] + 1] = [tokens, *[()] * (len(gap_indices) - 1)]

    def rank_words(
        self, index: int, top_k: int, single_token_count: int, first_index: int | None = None, prefix: Tokens = ()
    ) -> Ranking:
        """Rank words for the gap at `index`. `prefix` replaces the gaps from `first_index` up to that one.

        Spellings with the same canonical form are merged.
        """
        contexts = self._build_contexts(index if first_index is None else first_index, index, prefix)
        search = BeamSearch(self.scorer, contexts, self.gaps[index])
        predictions, total_mass = search.find_words(top_k, single_token_count)
        canonical_forms = map("".join, self.scorer.to_canonical_forms([prediction.text for prediction in predictions]))
        merged: dict[str, Prediction] = {}
        for prediction, form in zip(predictions, canonical_forms, strict=True):
            if best := merged.get(form):
                prediction = best._replace(log_prob=float(np.logaddexp(best.log_prob, prediction.log_prob)))
            merged[form] = prediction
        merged.pop("", None)
        return Ranking(dict(sorted(merged.items(), key=lambda item: -item[1].log_prob)), total_mass)

    def _build_contexts(self, first_index: int, last_index: int, prefix: Tokens) -> list[WordInContext]:
        bounds, capacity = self._sentence_bounds, self.scorer.predictor.capacity
        spans = [(bounds[bisect.bisect(bounds, first_index) - 1], bounds[bisect.bisect(bounds, last_index)])]
        if self._use_context:
            spans.append((0, len(self._words)))
        contexts = []
        for start, end in spans:
            before = concatenate_tokens(self._words[max(start, first_index - capacity) : first_index])
            after = concatenate_tokens(self._words[last_index + 1 : min(end, last_index + 1 + capacity)])
            contexts.append(WordInContext(before + prefix, (), after))
        return list(dict.fromkeys(contexts))


def _fill_adjacent_gaps(passage: MaskedPassage, gap_indices: list[int], top_k: int) -> list[Prediction]:
    """Fill from left to right. Probabilities are normalized over all the phrases that were scored."""
    phrases, total_mass = [Prediction(0.0, (), "")], 0.0
    for index in gap_indices:
        extended, total_mass = [], 0.0
        for phrase in phrases:
            candidate_count = 3 * top_k + _EXTRA_CANDIDATE_COUNT
            ranking = passage.rank_words(index, top_k, candidate_count, gap_indices[0], phrase.tokens)
            prefix_log_prob = phrase.log_prob - phrases[0].log_prob
            total_mass += math.exp(prefix_log_prob) * ranking.total_mass
            for log_prob, tokens, word in ranking.predictions.values():
                text = f"{phrase.text} {_restore_spelling(word, passage.gaps[index])}".lstrip()
                extended.append(Prediction(prefix_log_prob + log_prob, phrase.tokens + tokens, text))
        phrases = sorted(extended, reverse=True)
        if index != gap_indices[-1]:
            # Before another mask the model also predicts prefixes of longer words, so unattested words sort last.
            phrases.sort(key=lambda phrase: passage.scorer.get_frequency(phrase.text.rpartition(" ")[2]) == 0)
            phrases = phrases[:_PHRASE_BEAM_WIDTH]
    return [phrase._replace(log_prob=min(0.0, phrase.log_prob - math.log(total_mass))) for phrase in phrases[:top_k]]


def _restore_spelling(word: str, gap: Gap) -> str:
    """Copy the capitals, v and j of the letters that `gap` preserves into `word`."""
    letters = list(word)
    prefix, suffix = ("".join(filter(str.isalpha, fragment)) for fragment in (gap.fragments[0], gap.fragments[-1]))
    for index, preserved in (*enumerate(prefix), *enumerate(suffix, start=len(word) - len(suffix))):
        if 0 <= index < len(word) and fold_word(preserved) == fold_word(word[index]):
            is_latin = word[index].isascii() and preserved.isascii()
            letters[index] = preserved if is_latin else word[index].upper() if preserved.isupper() else word[index]
    return "".join(letters)
