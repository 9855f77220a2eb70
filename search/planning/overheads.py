"""Estimates the time and the space that a search needs besides its pretraining steps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.planning.cost import REFERENCE_CPU, CostModel, count_step_work, get_tokens_per_step
from stichos.trainables.config import SAMPLED_VALIDATION_TOKENS

# Measured on the reference CPU. Other hosts scale them by `host_factor`.
_TRIAL_START_SECONDS, _SECONDS_PER_SAVED_PARAMETER = 0.3, 3e-8
_INIT_SECONDS_PER_TOKEN_ID = 1.2e-4
_EXPORT_SECONDS, _EXPORT_SECONDS_PER_CORPUS_TOKEN, _EXPORT_SECONDS_PER_TOKEN_ID = 0.5, 1.2e-6, 7e-5
_TAGGER_START_SECONDS, _TAGGER_SECONDS_PER_TOKEN_ID, _SCORING_SECONDS_PER_WORD = 1.0, 1e-4, 1.5e-4
_WORKER_START_SECONDS, _REPORT_SECONDS = 6.0, 3.5
_VALIDATION_TOKENS, _VALIDATION_MASK_PROB = 32_000, 0.15
_SUBWORDS_PER_WORD = 1.3
_TAGGER_TIME_FRACTION = 0.3
_PROCESS_BYTES = 7e8
# The reference CPU trains on two threads, and serial work is no slower with one.
_TWO_THREAD_SPEEDUP = 1.6
# `count_step_work` of a small model.
_TYPICAL_WORK = (4, 1e10, 2e7, 5e6)


class TreebankSize(NamedTuple):
    train_words: int
    dev_words: int
    test_words: int


@dataclass(frozen=True)
class OverheadModel:
    cost_model: CostModel
    host_factor: float
    """The duration of work on the host's CPU, relative to the reference CPU."""
    treebank: TreebankSize | None

    def estimate_evaluation_seconds(self, params: Params, vocab_size: int, is_sampled: bool) -> float:
        """A forward pass with the full softmax takes a third of a step's time, without the optimizer's."""
        sequence_count = (SAMPLED_VALIDATION_TOKENS if is_sampled else _VALIDATION_TOKENS) / params["max_length"] * 1.25
        forward = params | {"batch_size": sequence_count, "mask_prob": _VALIDATION_MASK_PROB, "sampled_softmax": False}
        return float(self.cost_model.predict_step_seconds(forward | {"optimizer": "adamw"}, vocab_size)) / 3

    def estimate_save_seconds(self, params: Params, vocab_size: int) -> float:
        return self.host_factor * _SECONDS_PER_SAVED_PARAMETER * float(count_step_work(params, vocab_size)[-1])

    def estimate_run_start_seconds(self, params: Params, vocab_size: int) -> float:
        return self.host_factor * _TRIAL_START_SECONDS + self.estimate_save_seconds(params, vocab_size)

    def estimate_init_seconds(self, vocab_size: int, corpus_count: int) -> float:
        """A worker starts, and computes each corpus's token statistics and affix table once."""
        return self.host_factor * (_WORKER_START_SECONDS + _INIT_SECONDS_PER_TOKEN_ID * vocab_size * corpus_count)

    def estimate_export_seconds(self, vocab_size: int, train_tokens: int) -> float:
        seconds = _EXPORT_SECONDS_PER_CORPUS_TOKEN * train_tokens + _EXPORT_SECONDS_PER_TOKEN_ID * vocab_size
        return self.host_factor * (_EXPORT_SECONDS + seconds)

    def estimate_tagger_start_seconds(self, vocab_size: int) -> float:
        seconds = _WORKER_START_SECONDS + _TAGGER_START_SECONDS + _TAGGER_SECONDS_PER_TOKEN_ID * vocab_size
        return self.host_factor * seconds if self.treebank else 0.0

    def estimate_tagger_seconds(self, config: Config, params: Params, vocab_size: int) -> float:
        """Return the training time of one tagger with all its epochs."""
        if not self.treebank:
            return 0.0
        tagger = config.tagger.resolve_defaults(params["hidden_size"], False, self.treebank.train_words)
        assert tagger.epochs
        # It labels most positions, and updates affix vectors instead of a large vocabulary's embeddings.
        step = params | {"batch_size": tagger.batch_size, "mask_prob": 0.6, "hidden_dropout_prob": 0.1}
        step_seconds = float(self.cost_model.predict_step_seconds(step | {"sampled_softmax": True}, 8000))
        words = self.treebank.train_words * (1 + tagger.self_training * 2 / 3) + self.treebank.dev_words / 3
        training_seconds = words * _SUBWORDS_PER_WORD / get_tokens_per_step(step) * step_seconds
        # Each epoch also merges the affixes into the whole vocabulary's embeddings, and saves them.
        return tagger.epochs * (training_seconds + 2 * self.estimate_save_seconds(params, vocab_size))

    def estimate_report_seconds(self) -> float:
        """Includes the tagger's test scores, and the registration of the models."""
        word_count = self.treebank.dev_words + self.treebank.test_words if self.treebank else 0
        return self.host_factor * (_REPORT_SECONDS + _SCORING_SECONDS_PER_WORD * word_count)


def get_max_tagger_seconds(config: Config) -> float:
    """The training time that a plan may give to all the taggers."""
    return _TAGGER_TIME_FRACTION * (config.minutes or math.inf) * 60


def estimate_host_factor(cost_model: CostModel, thread_count: int, has_gpu: bool) -> float:
    """Serial work gains less from a faster or wider CPU than a training step does. A GPU's speed says nothing."""
    ratio = float(
        np.dot(cost_model.seconds_per_unit, _TYPICAL_WORK) / np.dot(REFERENCE_CPU.seconds_per_unit, _TYPICAL_WORK)
    )
    ratio /= _TWO_THREAD_SPEEDUP if thread_count == 1 else 1
    return 1.0 if has_gpu else max(0.4, ratio if ratio > 1 else ratio**0.5)


def estimate_worker_bytes(params: Params, vocab_size: int) -> float:
    """Each parameter has a gradient and two moments, and a snapshot briefly copies three of the four."""
    _, _, activation_count, parameter_count = count_step_work(params, vocab_size)
    return _PROCESS_BYTES + 4 * (2 * activation_count + 10 * parameter_count)
