"""Predicts the loss that a setting reaches by the end of the final training."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from stichos.search.config.space import Params
from stichos.search.planning.cost import CostModel
from stichos.search.planning.scaling_law import CorpusSize, ScalingLaw, load_scaling_law

PREDICTED_LOSS = "predicted_loss"
# A run may stop at these fractions of its budget, if more passes over the corpus would overfit.
_BUDGET_FRACTIONS = np.geomspace(1, 1e-6, 80)
# Stopping early must gain this many nats, because the law's minimum is broad and uncertain.
_MIN_EARLY_STOP_GAIN = 0.005


class Forecast(NamedTuple):
    loss: float
    tokens: float
    is_data_limited: bool
    """Whether `tokens` is less than the time allows, to avoid overfitting."""


@dataclass(frozen=True)
class Forecaster:
    cost_model: CostModel
    corpora: dict[int, CorpusSize]
    """By the searched `vocab_size`. The key is 0 if that is not searched."""
    final_seconds: float
    max_tokens: float | None = None
    law: Annotated[ScalingLaw, Field(exclude=True)] = field(default_factory=load_scaling_law)

    def get_corpus(self, params: Params) -> CorpusSize:
        return self.corpora[params.get("vocab_size", 0)]

    def predict_speed(self, params: Params) -> float:
        return float(self.cost_model.predict_tokens_per_second(params, self.get_corpus(params).vocab_size))

    def predict_final(self, params: Params, tokens_per_second: float | None = None) -> Forecast:
        """Use the law alone. `tokens_per_second` defaults to the cost model's."""
        tokens = (tokens_per_second or self.predict_speed(params)) * self.final_seconds
        token_counts = min(tokens, self.max_tokens or tokens) * _BUDGET_FRACTIONS
        losses = self.law.predict_loss(params, token_counts, self.get_corpus(params), is_final=True)
        index = int(np.argmax(losses <= losses.min() + _MIN_EARLY_STOP_GAIN))
        return Forecast(float(losses[index]), float(token_counts[index]), index > 0)

    def predict_from_trial(self, params: Params, tokens: int, metrics: dict[str, float]) -> float:
        """Correct the law by a trial's evaluation after `tokens`. The result is per word if `metrics` has that loss."""
        loss = metrics["val_loss"]
        residual = loss - float(self.law.predict_loss(params, tokens, self.get_corpus(params), is_final=False))
        prediction = self.predict_final(params, metrics["tokens_per_second"]).loss
        prediction += self.law.residual_persistence * residual
        return prediction * (metrics["best_word_loss"] / metrics["best_val_loss"] if "best_word_loss" in metrics else 1)
