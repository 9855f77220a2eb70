"""Estimates the size of a dataset from one reading of its corpus, which takes a fraction of its preparation."""

import math
import time
from dataclasses import dataclass

from stichos.data_prep.dataset.build import load_corpus
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.parallel import open_process_pool

# Measured on Greek and Latin corpora of 7 million words. Punctuation counts as tokens, but not as words.
_MIN_TOKENS_PER_WORD, _TOKENS_PER_LOG_FORM_RATIO = 1.2, 0.07
_PREPARATION_PER_READING_SECOND = 4


@dataclass(frozen=True)
class DatasetEstimate:
    word_count: int
    form_count: int
    preparation_seconds: float

    @classmethod
    def from_inputs(cls, inputs: DataInputs) -> "DatasetEstimate":
        """Duplicate passages are counted."""
        start_time = time.monotonic()
        corpus, _ = load_corpus(inputs, open_process_pool)
        seconds = (time.monotonic() - start_time) * _PREPARATION_PER_READING_SECOND
        return cls(int(corpus.sentence_word_counts.sum()), len(corpus.forms), seconds)

    def estimate_vocab_size(self, max_size: int) -> int:
        return min(max_size, self.form_count // 2)

    def estimate_token_count(self, max_vocab_size: int) -> int:
        form_ratio = self.form_count / self.estimate_vocab_size(max_vocab_size)
        return round(self.word_count * (_MIN_TOKENS_PER_WORD + _TOKENS_PER_LOG_FORM_RATIO * math.log(form_ratio)))
