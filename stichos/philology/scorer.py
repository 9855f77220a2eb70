"""Encodes words and computes their log-probabilities in context, for one model and one language."""

import bisect
import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stichos.data_prep.config import Language
from stichos.data_prep.corpus.concordance import to_canonical_forms
from stichos.data_prep.text.normalization import build_normalizer, normalize_words
from stichos.data_prep.text.segmentation import Word
from stichos.data_prep.tokenization.vocabulary import SubwordVocabulary
from stichos.philology.lexicon import Lexicon
from stichos.trainables.mlm.inference import MaskedLmPredictor, MaskQuery

Tokens = tuple[int, ...]

_MAX_CACHED_CHUNKS = 2**16
_MAX_WARNINGS = 10

logger = logging.getLogger("stichos")


class WordEncoder:
    """Normalizes words and encodes them as token ids."""

    def __init__(self, predictor: MaskedLmPredictor, language: Language, keep_v_and_j: bool) -> None:
        self._tokenizer = tokenizer = predictor.tokenizer
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        normalize_text = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
        self.strips_accents = normalize_text("ά") == normalize_text("α")
        self._normalizer = build_normalizer(language, strip_accents=self.strips_accents, keep_v_and_j=keep_v_and_j)
        self._encode_chunk = lru_cache(_MAX_CACHED_CHUNKS)(self._encode_uncached_chunk)
        self._unknown_id, self._warning_count = predictor.unknown_id, 0

    def normalize_word(self, word: str) -> str:
        """Remove macrons and editorial signs, and apply the model's conventions for u, i and accents."""
        return self._normalizer.normalize_str(word)

    def encode_words(self, words: Sequence[Word]) -> list[Tokens]:
        """Tokenize `words` as running text, and group the tokens by word. A lone editorial sign has no tokens."""
        encoded: list[Tokens] = []
        chunk: list[str] = []
        for index, word in enumerate(words):
            chunk.append(word.form)
            if word.space_after or index == len(words) - 1:
                encoded += self._encode_chunk(tuple(chunk), bool(encoded))
                chunk = []
        return encoded

    def encode_word(self, word: str) -> Tokens:
        """Tokenize `word` as if it followed a space."""
        return self._encode_chunk((word,), True)[0]

    def _encode_uncached_chunk(self, forms: tuple[str, ...], follows_space: bool) -> list[Tokens]:
        normalized = normalize_words(self._normalizer, forms)
        end_offsets = list(itertools.accumulate(map(len, normalized), initial=int(follows_space)))[1:]
        tokens_by_word: list[list[int]] = [[] for _ in forms]
        if any(normalized):
            encoding = self._tokenizer.encode(" " * follows_space + "".join(normalized), add_special_tokens=False)
            for token_id, (start, _) in zip(encoding.ids, encoding.offsets, strict=True):
                word_index = bisect.bisect_right(end_offsets, max(start, follows_space))
                tokens_by_word[min(word_index, len(forms) - 1)].append(token_id)
            if self._unknown_id in encoding.ids and self._warning_count < _MAX_WARNINGS:
                self._warning_count += 1
                logger.warning("The model's tokenizer encodes %s with the unknown token.", "".join(forms))
        return list(map(tuple, tokens_by_word))


def concatenate_tokens(words: Sequence[Tokens]) -> Tokens:
    return tuple(itertools.chain.from_iterable(words))


class WordInContext(NamedTuple):
    before: Tokens
    word: Tokens
    after: Tokens


@dataclass(frozen=True)
class WordScorer:
    predictor: MaskedLmPredictor
    vocabulary: SubwordVocabulary
    language: Language
    encoder: WordEncoder
    corpus_lexicon: Lexicon | None

    @cached_property
    def lexicon(self) -> Lexicon:
        """`corpus_lexicon`, or else the single-token words of `vocabulary`."""
        if self.corpus_lexicon:
            return self.corpus_lexicon
        spellings = self.vocabulary.spellings.filter(self.vocabulary.can_be_word).to_pylist()
        forms = list(dict.fromkeys(form for phrase in self.to_canonical_forms(spellings) for form in phrase))
        return Lexicon(pa.array(forms), np.zeros(len(forms), int), lambda: None)

    def to_canonical_forms(self, texts: Sequence[str]) -> list[list[str]]:
        """Split each of `texts` into canonical forms, without accents if the tokenizer strips them."""
        return to_canonical_forms(texts, self.language, self.encoder.strips_accents)

    def get_frequency(self, text: str) -> int | None:
        return self.corpus_lexicon.count_phrase(self.to_canonical_forms([text])[0]) if self.corpus_lexicon else None

    def add_contexts(self, words: Sequence[Tokens]) -> list[WordInContext]:
        """Pair each of `words` with up to `predictor.capacity` tokens on either side."""
        tokens, capacity = concatenate_tokens(words), self.predictor.capacity
        return [
            WordInContext(tokens[max(0, start - capacity) : start], tokens[start:end], tokens[end : end + capacity])
            for start, end in itertools.pairwise(itertools.accumulate(map(len, words), initial=0))
        ]

    def compute_log_probs(self, targets: Sequence[WordInContext], whole_word: bool = False) -> list[float]:
        """Each token is predicted with itself and its word's later tokens masked. `whole_word` masks all of them."""
        predictor = self.predictor
        # Candidates for the same position share queries.
        lookups: dict[MaskQuery, list[tuple[int, int]]] = defaultdict(list)
        for target_index, (before, word, after) in enumerate(targets):
            for position, token_id in enumerate(word):
                if whole_word:
                    query = predictor.make_query(before, len(word), after, position)
                else:
                    prefix = word[max(0, position - predictor.capacity) : position]
                    query = predictor.make_query(before + prefix, len(word) - position, after)
                lookups[query].append((target_index, token_id))
        queries, sums = sorted(lookups, key=lambda query: len(query.token_ids)), [0.0] * len(targets)
        for query, distribution in zip(queries, predictor.predict_log_probs(queries), strict=True):
            log_probs = distribution.numpy()
            for target_index, token_id in lookups[query]:
                sums[target_index] += float(log_probs[token_id])
        return sums
