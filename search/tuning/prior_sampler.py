"""Guides TPE with the scaling law, since a search has too few trials to learn a wide space from nothing."""

from collections.abc import Callable
from functools import partial

import numpy as np

from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.planning.plan import SearchPlan
from stichos.search.planning.prior import compute_prior_score, sample_points
from stichos.search.tuning.tpe import Observation

_VIRTUAL_TRIAL_COUNT = 100
_SAMPLES_PER_TRIAL = 8


class PriorSampler:
    def __init__(self, config: Config, plan: SearchPlan) -> None:
        self.first_points = plan.first_points
        self._compute_score = partial(compute_prior_score, config, plan.forecaster, plan.overheads)
        self._min_scores = {point.get("vocab_size"): self._compute_score(point) for point in self.first_points}
        points = sample_points(config.search.space, _VIRTUAL_TRIAL_COUNT, np.random.default_rng(config.seed))
        self._virtual_trials = [(point, self._predict_regret(point)) for point in points]

    def get_first_point(self, settings: Params) -> Params:
        """Return the law's best point, for the vocabulary size in `settings` if it has one."""
        matches = (point for point in self.first_points if point.get("vocab_size") == settings.get("vocab_size"))
        return next(matches, self.first_points[-1])

    def choose_point(
        self, sample_point: Callable[[int, list[Observation]], Params], number: int, history: list[Observation]
    ) -> Params:
        """Add the law's predictions to TPE's `history`, and return the most promising of several samples."""
        best_loss = min((observation.loss for observation in history if observation.loss is not None), default=0.0)
        history = [*(Observation(point, best_loss + regret) for point, regret in self._virtual_trials), *history]
        numbers = range(number * _SAMPLES_PER_TRIAL, (number + 1) * _SAMPLES_PER_TRIAL)
        return min((sample_point(sample_number, history) for sample_number in numbers), key=self._predict_regret)

    def _predict_regret(self, point: Params) -> float:
        """Losses per token are comparable only within one vocabulary size."""
        return self._compute_score(point) - self._min_scores[point.get("vocab_size")]
