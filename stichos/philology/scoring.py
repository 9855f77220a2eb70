"""Scores sentences word by word, and finds suspects: words that are much less probable than a similar spelling."""

import heapq
import math
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TypedDict

import regex

from stichos.data_prep.parallel import batch_by_size
from stichos.data_prep.text.segmentation import Word, is_punctuation, join_words
from stichos.philology.scorer import Tokens, WordScorer

_WORDS_PER_BATCH = 1000
# Single-token candidates share one query, but every multi-token candidate needs its own queries.
_MAX_MULTI_TOKEN_CANDIDATES = 3
_FINAL_ACUTE = regex.compile("(?<=\\p{Greek}\\p{M}*)\u0301(?=[^αεηιουω’]*$)")
_CONSONANTAL_U = regex.compile("(?<=^|[aeiolrnbd])u(?=[aeiou])")


class ScoredWord(TypedDict):
    text: str
    log_prob: float


class ScoredSentence(ScoredWord):
    words: list[ScoredWord]


class Suspect(ScoredWord):
    suggestion: str
    log_odds: float
    sentence: int
    context: str
    start: int


def score_sentences(scorer: WordScorer, sentences: Iterable[list[Word]], whole_word: bool) -> Iterator[ScoredSentence]:
    for batch in batch_by_size(sentences, len, _WORDS_PER_BATCH):
        targets = [target for words in batch for target in scorer.add_contexts(scorer.encoder.encode_words(words))]
        log_probs = iter(scorer.compute_log_probs(targets, whole_word))
        for words in batch:
            scored = [ScoredWord(text=word.form, log_prob=next(log_probs)) for word in words]
            sentence_log_prob = sum(word["log_prob"] for word in scored)
            yield ScoredSentence(text=join_words(words), log_prob=sentence_log_prob, words=scored)


def find_suspects(scorer: WordScorer, sentences: Iterable[list[Word]], min_odds: float, top_k: int) -> list[Suspect]:
    """The result is in descending order of `log_odds`."""
    batches = batch_by_size(enumerate(sentences, start=1), lambda numbered: len(numbered[1]), _WORDS_PER_BATCH)
    scored = (word for batch in batches for word in _score_candidates(scorer, batch))
    suspects = (word for word in scored if word["log_odds"] >= math.log(min_odds))
    return heapq.nlargest(top_k, suspects, key=lambda suspect: suspect["log_odds"])


def _score_candidates(scorer: WordScorer, numbered_sentences: list[tuple[int, list[Word]]]) -> Iterator[Suspect]:
    """Yield every word that has a similar spelling, with the most probable one as its suggestion."""
    comparisons = [
        (number, words, index, target, candidates)
        for number, words in numbered_sentences
        for index, target in enumerate(scorer.add_contexts(scorer.encoder.encode_words(words)))
        if (candidates := _list_candidates(scorer, words[index].form))
    ]
    # The original is re-encoded like its candidates, because some tokenizers split a text's first word differently.
    targets = [
        target._replace(word=scorer.encoder.encode_word(form))
        for _, words, index, target, candidates in comparisons
        for form in (words[index].form, *candidates)
    ]
    log_probs = iter(scorer.compute_log_probs(targets))
    for number, words, index, _, candidates in comparisons:
        original_log_prob = next(log_probs)
        best_log_prob, suggestion = max((next(log_probs), candidate) for candidate in candidates)
        yield Suspect(
            text=words[index].form,
            log_prob=original_log_prob,
            suggestion=suggestion,
            log_odds=best_log_prob - original_log_prob,
            sentence=number,
            context=join_words(words),
            start=sum(len(word.form) + word.space_after for word in words[:index]),
        )


def _list_candidates(scorer: WordScorer, word: str) -> list[str]:
    """Return the spellings that are similar to `word`, with its capitalization."""
    if is_punctuation(word) or word.endswith(".") or len(forms := scorer.to_canonical_forms([word])[0]) != 1:
        return []
    similar, encoder = scorer.lexicon.find_similar_words(forms[0]), scorer.encoder
    spellings = [spelling for form in similar for spelling in (form, _to_surface_form(form))]
    if encoder.normalize_word(word)[:1].isupper():
        spellings = [encoder.normalize_word(spelling.capitalize()) for spelling in spellings]
    spelling_by_tokens: dict[Tokens, str] = {}
    for spelling in spellings:
        spelling_by_tokens.setdefault(encoder.encode_word(spelling), spelling)
    single_token = [spelling for tokens, spelling in spelling_by_tokens.items() if len(tokens) <= 1]
    multi_token = [spelling for tokens, spelling in spelling_by_tokens.items() if len(tokens) > 1]
    return single_token + multi_token[:_MAX_MULTI_TOKEN_CANDIDATES]


def _to_surface_form(canonical_form: str) -> str:
    """Restore the final grave accent or the consonantal v that `canonical_form` lacks."""
    decomposed = _FINAL_ACUTE.sub("\u0300", unicodedata.normalize("NFD", canonical_form))
    return _CONSONANTAL_U.sub("v", unicodedata.normalize("NFC", decomposed))
