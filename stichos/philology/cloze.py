"""Generates multiple-choice cloze exercises, with the model's predictions as distractors."""

import heapq
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import TypedDict

from stichos.data_prep.text.folding import fold_word
from stichos.data_prep.text.markup import Gap, GappedPassage
from stichos.data_prep.text.segmentation import Word, join_words
from stichos.philology.infilling import MaskedPassage
from stichos.philology.scorer import WordScorer

_BLANK = "_____"
# Includes punctuation.
_SENTENCE_LENGTHS = range(4, 61)
_MIN_ANSWER_LETTERS = 4
_TOP_K, _SINGLE_TOKEN_COUNT = 10, 600


class Exercise(TypedDict):
    text: str
    choices: list[str]
    answer: str
    original: str


def make_exercises(
    scorer: WordScorer, sentences: Iterable[list[Word]], count: int, choice_count: int, seed: int
) -> list[Exercise]:
    """Return up to `count` exercises from a random sample of `sentences`, in text order."""
    rng = random.Random(seed)
    candidates = (words for words in sentences if len(words) in _SENTENCE_LENGTHS)
    eligible = enumerate(words for words in candidates if _find_answer_indices(scorer, words))
    exercises: dict[int, Exercise] = {}
    # Oversample, because a sentence may yield too few distractors.
    for index, words in heapq.nsmallest(2 * count, eligible, key=lambda _: rng.random()):
        if len(exercises) < count and (exercise := _make_exercise(scorer, words, choice_count, rng)):
            exercises[index] = exercise
    return [exercises[index] for index in sorted(exercises)]


def _find_answer_indices(scorer: WordScorer, words: list[Word]) -> list[int]:
    """Exclude proper names, and words that occur more than once in `words`."""
    folded_words = [fold_word(word.form) for word in words]
    return [
        index
        for index, folded in enumerate(folded_words)
        if len(folded) >= _MIN_ANSWER_LETTERS
        and folded.isalpha()
        and folded_words.count(folded) == 1
        and _is_full_lowercase_word(scorer.encoder.normalize_word(words[index].form))
    ]


def _is_full_lowercase_word(word: str) -> bool:
    return not word[:1].isupper() and not word.endswith(("’", "."))


def _make_exercise(scorer: WordScorer, words: list[Word], choice_count: int, rng: random.Random) -> Exercise | None:
    answer_index = rng.choice(_find_answer_indices(scorer, words))
    distractors = list(itertools.islice(_generate_distractors(scorer, words, answer_index), choice_count - 1))
    if len(distractors) < choice_count - 1:
        return None
    # Normalized like the distractors, because a v or a macron would identify the answer.
    answer = scorer.encoder.normalize_word(words[answer_index].form)
    blanked = [word._replace(form=_BLANK) if index == answer_index else word for index, word in enumerate(words)]
    choices = rng.sample([answer, *distractors], choice_count)
    return Exercise(text=join_words(blanked), choices=choices, answer=answer, original=join_words(words))


def _generate_distractors(scorer: WordScorer, words: list[Word], answer_index: int) -> Iterator[str]:
    """Yield words in descending order of probability. With a corpus lexicon, only attested words qualify."""
    passage = MaskedPassage(scorer, GappedPassage([words], {answer_index: Gap()}))
    used = {fold_word(word.form) for word in words}
    for _, _, text in passage.rank_words(answer_index, _TOP_K, _SINGLE_TOKEN_COUNT).predictions.values():
        folded = fold_word(text)
        is_eligible = len(folded) >= _MIN_ANSWER_LETTERS and _is_full_lowercase_word(text)
        if is_eligible and folded not in used and scorer.get_frequency(text) != 0:
            used.add(folded)
            yield text
