"""The validation loss as a function of the settings, the training tokens and the corpus size.

`python -m benchmarks.tuners.fit` fits the coefficients to recorded learning curves, and writes scaling_law.json.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stichos.search.config.space import Params
from stichos.search.planning.cost import count_layer_parameters, get_tokens_per_step

COEFFICIENTS_FILE = Path(__file__).with_suffix(".json")


class CorpusSize(NamedTuple):
    vocab_size: int
    train_tokens: int
    unigram_loss: float


class ScalingLaw(NamedTuple):
    """Losses are fractions of the unigram loss. Sizes are logarithms, relative to a small model's short training.

    The defaults are the prior means of the fit.
    """

    floor: float = 0.42
    data_scale: float = 0.25
    data_exponent: float = 0.3
    data_offset: float = -2.5
    size_scale: float = 0.04
    size_exponent: float = 0.3
    depth_scale: float = 0.003
    best_depth: float = 0.0
    heads_scale: float = 0.002
    best_heads: float = 0.0
    # Repeated tokens are worth at most this many epochs (Muennighoff et al., 2023).
    useful_epochs: float = 2.5
    useful_epochs_by_dropout: float = 0.1
    # Above the critical batch size, a step is worth less than its tokens (McCandlish et al., 2018).
    critical_batch: float = 1.0
    critical_batch_by_tokens: float = 0.5
    small_batch_cost: float = -2.0
    dropout_cost: float = 0.15
    best_rate: float = 0.0
    best_rate_by_width: float = -0.5
    best_rate_by_depth: float = -0.2
    best_rate_by_batch: float = 0.4
    best_rate_by_tokens: float = -0.2
    low_rate_cost: float = 0.2
    high_rate_cost: float = 0.01
    # With time to spare, these keep the optimum at an early stop, and not at settings that merely learn slowly.
    inefficiency_cost: float = 0.006
    extreme_decay_cost: float = 0.0004
    noisy_batch_cost: float = 0.003
    # Without learning-rate decay, the loss includes the noise of the last updates.
    noise_scale: float = 0.015
    noise_by_rate: float = 0.7
    noise_by_batch: float = -0.4
    noise_by_tokens: float = 0.1
    constant_rate_gain: float = 0.2
    decay_scale: float = 0.01
    decay_exponent: float = 0.7
    overfit_scale: float = 0.02
    overfit_epochs: float = 3.0
    overfit_by_size: float = 0.3
    overfit_by_corpus: float = 0.1
    overfit_by_dropout: float = 0.25
    # Weight decay makes a model forget early passes, which limits how many it can memorize.
    overfit_by_decay: float = 0.7
    forgetting_scale: float = 1.5
    residual_persistence: float = 0.5
    """The part of a trial's deviation from the law that its final training keeps."""

    def predict_loss(self, params: Params, tokens: ArrayLike, corpus: CorpusSize, is_final: ArrayLike) -> np.ndarray:
        """`is_final` is whether the learning rate decays. Any argument may hold arrays, which are broadcast."""
        tokens, is_constant = np.maximum(tokens, 1.0), ~np.asarray(is_final)
        log_tokens, log_corpus = np.log(tokens / 1e6), np.log(corpus.train_tokens / 1e6)
        log_size, log_width = np.log(count_layer_parameters(params) / 5e5), np.log(params["hidden_size"] / 160)
        log_depth, log_batch = np.log(params["num_hidden_layers"] / 3), np.log(get_tokens_per_step(params) / 2000)
        log_rate, dropout = np.log(params["learning_rate"] / 1.5e-3), params["hidden_dropout_prob"] / 0.1
        decay_per_million_tokens = params["learning_rate"] * params["weight_decay"] * 1e6 / get_tokens_per_step(params)
        rate_error = log_rate - (
            self.best_rate
            + self.best_rate_by_width * log_width
            + self.best_rate_by_depth * log_depth
            + self.best_rate_by_batch * log_batch
            + self.best_rate_by_tokens * np.minimum(log_tokens, 3)
        )

        log_inefficiency = (
            np.logaddexp(0, log_batch - self.critical_batch - self.critical_batch_by_tokens * np.minimum(log_tokens, 4))
            + np.logaddexp(0, self.small_batch_cost - log_batch)
            + self.low_rate_cost * _compute_softplus(-rate_error) ** 2
        )
        log_efficiency = self.constant_rate_gain * is_constant - self.dropout_cost * dropout - log_inefficiency
        log_useful = log_corpus + self.useful_epochs + self.useful_epochs_by_dropout * dropout
        log_effective = -np.logaddexp(-log_tokens - log_efficiency, -log_useful)
        data_term = self.data_scale * np.exp(-self.data_exponent * np.logaddexp(log_effective, self.data_offset))
        shape_term = (
            self.size_scale * np.exp(-self.size_exponent * log_size)
            + self.depth_scale * (log_depth - log_width - self.best_depth) ** 2
            + self.heads_scale * (np.log(params["num_attention_heads"] / 4) - log_width - self.best_heads) ** 2
        )
        noise = self.noise_by_rate * log_rate + self.noise_by_batch * log_batch
        noise = noise + self.noise_by_tokens * np.minimum(log_tokens, 2)
        optimizer_term = (
            self.high_rate_cost * _compute_softplus(rate_error) ** 2
            + self.inefficiency_cost * log_inefficiency
            + self.extreme_decay_cost * np.log(params["weight_decay"] / 0.1 + 0.01) ** 2
            + self.noisy_batch_cost * np.exp(-log_batch)
            + self.noise_scale * np.exp(noise) * is_constant
            + self.decay_scale
            * np.log1p(decay_per_million_tokens * tokens / (tokens + 1e7) * 10) ** self.decay_exponent
        )
        excess_epochs = (
            log_tokens
            - log_corpus
            - log_inefficiency
            - self.overfit_epochs
            + self.overfit_by_size * log_size
            - self.overfit_by_corpus * log_corpus
            - self.overfit_by_dropout * dropout
            - self.overfit_by_decay * np.log1p(decay_per_million_tokens * tokens / 1e6 * self.forgetting_scale)
        )
        overfit_term = self.overfit_scale * np.logaddexp(0, excess_epochs) ** 2
        return corpus.unigram_loss * (self.floor + data_term + shape_term + optimizer_term + overfit_term)


def _compute_softplus(values: np.ndarray) -> np.ndarray:
    """A smooth max(0, values)."""
    return np.logaddexp(0, 3 * values) / 3


@cache
def load_scaling_law() -> ScalingLaw:
    return ScalingLaw(**json.loads(COEFFICIENTS_FILE.read_bytes()))
