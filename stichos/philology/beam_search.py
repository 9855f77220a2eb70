"""Beam search for the most probable whole words in a gap, over all token counts.

For each token count, that many masks are filled from left to right. Within one sentence a word's score therefore
equals that of `WordScorer.compute_log_probs`, and includes the probability that its tokens form a single word.
"""

import heapq
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from stichos.data_prep.text.arrays import match_regex
from stichos.data_prep.text.folding import fold_word
from stichos.data_prep.text.markup import Gap
from stichos.data_prep.tokenization.vocabulary import REPLACEMENT_CHARACTER, decode_tokens
from stichos.philology.scorer import Tokens, WordInContext, WordScorer

# The budget of queries for each token count. It is larger for a small model, whose forward pass is fast.
_BEAM_WIDTH, _SMALL_MODEL_BEAM_WIDTH, _MIN_BEAM_WIDTH = 12, 48, 3
_MAX_SMALL_MODEL_PARAMETERS = 10_000_000
_MAX_LEXICON_MATCHES = 960
_LONG_WORD_LETTERS, _DEFAULT_LETTERS_PER_TOKEN = 12, 2
_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}]*’?")


class Prediction(NamedTuple):
    log_prob: float
    tokens: Tokens
    text: str


class _Hypothesis(NamedTuple):
    log_prob: float
    tokens: Tokens
    remaining_masks: int
    text: str = ""
    """Set by `_prune_beam`, for the hypotheses that it keeps."""


class BeamSearch:
    def __init__(self, scorer: WordScorer, contexts: list[WordInContext], gap: Gap) -> None:
        """`contexts` holds the gap's own sentence and, optionally, a window that includes adjacent sentences.

        A word's first token gets the mean of their scores, because a small model is less accurate on the window alone.
        """
        self._scorer, self._contexts, self._gap = scorer, contexts, gap
        is_small_model = scorer.predictor.parameter_count < _MAX_SMALL_MODEL_PARAMETERS
        self._beam_width = _SMALL_MODEL_BEAM_WIDTH if is_small_model else _BEAM_WIDTH
        self._allowed_ids_by_state: dict[tuple[bool, bool, int | None], np.ndarray] = {}
        self._predictions: dict[Tokens, Prediction] = {}
        self._single_token_mass = 0.0

    def find_words(self, top_k: int, single_token_count: int) -> tuple[list[Prediction], float]:
        """Return predictions in descending order, and the probability mass of all words that match the gap.

        Words of several tokens are searched down to rank `top_k`, and words of one token to `single_token_count`.
        """
        beam = [_Hypothesis(0.0, (), mask_count) for mask_count in range(1, self._estimate_max_tokens() + 1)]
        stems: list[_Hypothesis] = []
        while beam:
            extended = self._extend_beam(beam, max(top_k, single_token_count))
            # Extension only lowers a log-probability, so a hypothesis below rank `top_k` can be discarded.
            best = heapq.nlargest(top_k, (prediction.log_prob for prediction in self._predictions.values()))
            beam = self._prune_beam(extended, best[-1] if len(best) == top_k else -math.inf)
            stems += beam
        if any(self._gap.folded_fragments):
            self._add_matching_words(stems if len(self._predictions) < top_k else [])
        predictions = sorted(self._predictions.values(), reverse=True)
        multi_token_mass = sum(math.exp(log_prob) for log_prob, tokens, _ in predictions if len(tokens) > 1)
        return predictions, self._single_token_mass + multi_token_mass

    def _estimate_max_tokens(self) -> int:
        """Based on the mean letter count of the context's tokens."""
        lengths = self._scorer.vocabulary.lengths[list(self._contexts[-1].before + self._contexts[-1].after)]
        letters_per_token = lengths[lengths > 0].mean() if lengths.any() else _DEFAULT_LETTERS_PER_TOKEN
        min_length, max_length = self._gap.length_range
        return math.ceil(min(max_length, max(_LONG_WORD_LETTERS, min_length + 2)) / letters_per_token) + 1

    def _extend_beam(self, beam: list[_Hypothesis], single_token_count: int) -> list[_Hypothesis]:
        """Append one token to each hypothesis. Record the completed words, and return the incomplete ones."""
        predictor, incomplete, complete = self._scorer.predictor, list[_Hypothesis](), list[_Hypothesis]()
        contexts = self._contexts[:1] if beam[0].tokens else self._contexts
        queries = [
            predictor.make_query(context.before + hypothesis.tokens, hypothesis.remaining_masks, context.after)
            for hypothesis in beam
            for context in contexts
        ]
        results = itertools.batched(predictor.predict_log_probs(queries), len(contexts))
        for hypothesis, distributions in zip(beam, results, strict=True):
            allowed_ids, remaining_masks = self._get_allowed_ids(hypothesis), hypothesis.remaining_masks - 1
            log_probs = np.mean([distribution.numpy()[allowed_ids] for distribution in distributions], axis=0)
            count = self._beam_width
            if not (hypothesis.tokens or remaining_masks):
                self._single_token_mass, count = float(np.exp(log_probs, dtype=np.float64).sum()), single_token_count
            best = np.argpartition(log_probs, -count)[-count:] if count < len(log_probs) else np.arange(len(log_probs))
            for token_id, log_prob in zip(allowed_ids[best].tolist(), log_probs[best].tolist(), strict=True):
                extended = _Hypothesis(hypothesis.log_prob + log_prob, (*hypothesis.tokens, token_id), remaining_masks)
                (incomplete if remaining_masks else complete).append(extended)
        for (log_prob, tokens, _, _), text in zip(complete, self._decode_hypotheses(complete), strict=True):
            # Reject a token sequence that the tokenizer would never produce for `text`.
            if len(tokens) == 1 or (self._is_matching_word(text) and self._scorer.encoder.encode_word(text) == tokens):
                self._predictions[tokens] = Prediction(log_prob, tokens, text)
        return incomplete

    def _prune_beam(self, beam: list[_Hypothesis], min_log_prob: float) -> list[_Hypothesis]:
        beam = sorted((hypothesis for hypothesis in beam if hypothesis.log_prob > min_log_prob), reverse=True)
        beams_by_token_count: dict[int, list[_Hypothesis]] = defaultdict(list)
        for hypothesis, text in zip(beam, self._decode_hypotheses(beam), strict=True):
            token_count = len(hypothesis.tokens) + hypothesis.remaining_masks
            width = max(_MIN_BEAM_WIDTH, self._beam_width // (token_count - 1))
            if len(beams_by_token_count[token_count]) < width and self._is_matching_prefix(text):
                beams_by_token_count[token_count].append(hypothesis._replace(text=text))
        return list(itertools.chain.from_iterable(beams_by_token_count.values()))

    def _add_matching_words(self, stems: list[_Hypothesis]) -> None:
        """Left-to-right search applies a preserved suffix last, so also score corpus words, and `stems` with it."""
        scorer, gap, lexicon = self._scorer, self._gap, self._scorer.corpus_lexicon
        attested = lexicon.find_matching_words(gap.pattern, _MAX_LEXICON_MATCHES) if lexicon else []
        if gap.fragments[0][:1].isupper():
            attested = [word.capitalize() for word in attested]
        suffix = scorer.encoder.normalize_word("-" + gap.fragments[-1])[1:]
        suffixed = [stem.text + suffix for stem in sorted(stems, reverse=True)]
        words: dict[Tokens, str] = {}
        for candidates in (attested, suffixed):
            max_count = len(words) + self._beam_width // 2
            for word in filter(self._is_matching_word, candidates):
                if len(tokens := scorer.encoder.encode_word(word)) > 1 and tokens not in self._predictions:
                    words[tokens] = word
                if len(words) == max_count:
                    break
        log_probs = scorer.compute_log_probs([self._contexts[0]._replace(word=tokens) for tokens in words])
        for log_prob, (tokens, word) in zip(log_probs, words.items(), strict=True):
            self._predictions[tokens] = Prediction(log_prob, tokens, word)

    def _decode_hypotheses(self, beam: list[_Hypothesis]) -> list[str]:
        texts = decode_tokens(self._scorer.predictor.tokenizer, [hypothesis.tokens for hypothesis in beam])
        return [text.replace(" ", "") for text in texts]

    def _is_matching_word(self, text: str) -> bool:
        return bool(_WORD_PATTERN.fullmatch(text)) and self._gap.matches_word(text)

    def _is_matching_prefix(self, text: str) -> bool:
        prefix = text.rstrip(REPLACEMENT_CHARACTER)
        is_extensible = REPLACEMENT_CHARACTER not in prefix and "’" not in prefix
        return is_extensible and bool(regex.match(self._gap.pattern, fold_word(prefix), partial=True))

    def _get_allowed_ids(self, hypothesis: _Hypothesis) -> np.ndarray:
        """Return the possible next tokens. For words of several tokens, `_is_matching_word` is the final check."""
        letter_count = None if hypothesis.text.endswith(REPLACEMENT_CHARACTER) else len(fold_word(hypothesis.text))
        state = not hypothesis.tokens, hypothesis.remaining_masks == 1, letter_count
        if state not in self._allowed_ids_by_state:
            self._allowed_ids_by_state[state] = np.flatnonzero(self._compute_allowed_mask(*state))
        return self._allowed_ids_by_state[state]

    def _compute_allowed_mask(self, is_first: bool, is_last: bool, letter_count: int | None) -> np.ndarray:
        """`letter_count` is the length of the decoded prefix, or None if it ends inside a multi-byte character."""
        vocabulary, gap, letters = self._scorer.vocabulary, self._gap, self._scorer.vocabulary.letters
        is_valid_position = vocabulary.can_start_word if is_first else vocabulary.can_continue_word
        if letter_count is None:
            return is_valid_position & vocabulary.is_partial
        lengths, (min_length, max_length) = vocabulary.lengths + letter_count, gap.length_range
        is_match = (lengths <= max_length) & (lengths >= (min_length if is_last else 0))
        if is_last and gap.is_elided:
            is_match &= match_regex(vocabulary.spellings, "’$")
        if is_first and is_last:
            is_match &= match_regex(letters, gap.pattern) if any(gap.folded_fragments) else True
            return is_match & vocabulary.can_be_word
        if prefix := gap.folded_fragments[0][letter_count:]:
            partial_prefixes = pa.array([prefix[:end] for end in range(len(prefix))])
            is_match &= np.asarray(pc.or_(pc.starts_with(letters, prefix), pc.is_in(letters, partial_prefixes)))
        if is_last and (suffix := gap.folded_fragments[-1]):
            partial_suffixes = pa.array([suffix[start:] for start in range(len(suffix) + 1)])
            is_match &= np.asarray(pc.or_(pc.ends_with(letters, suffix), pc.is_in(letters, partial_suffixes)))
        return is_valid_position & (is_match | vocabulary.is_partial)
