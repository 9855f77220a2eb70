"""Prunes trials with ASHA, whose rungs are restored from the journal."""

import math
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from stichos.search.planning.forecast import PREDICTED_LOSS
from stichos.search.state.records import RunRecord

# The keys in a Tune result of the loss and of the evaluation number.
OBJECTIVE_KEY, RUNG_KEY = "objective", "rung"
_REDUCTION_FACTOR = 2
_LOSSES_BY_PRIORITY = (PREDICTED_LOSS, "best_word_loss", "best_val_loss")


def list_rungs(prune_after: float, evaluation_count: int) -> tuple[int, ...]:
    """Return the evaluation numbers at which ASHA compares trials."""
    first_rung = math.ceil(prune_after * evaluation_count)
    rungs = (first_rung * _REDUCTION_FACTOR**exponent for exponent in range(evaluation_count))
    return tuple(rung for rung in rungs if rung <= evaluation_count)


def build_tune_result(metrics: dict[str, float], progress: float, evaluation_count: int) -> dict[str, float]:
    loss = next((metrics[name] for name in _LOSSES_BY_PRIORITY if name in metrics), math.inf)
    return {OBJECTIVE_KEY: loss, RUNG_KEY: math.floor(progress * evaluation_count)}


class Pruner(ASHAScheduler):
    """Identifies trials by name, because Tune assigns a new id to every attempt."""

    def __init__(self, prune_after: float, evaluation_count: int, trials: list[RunRecord]) -> None:
        super().__init__(
            RUNG_KEY,
            OBJECTIVE_KEY,
            "min",
            max_t=evaluation_count,
            grace_period=list_rungs(prune_after, evaluation_count)[0],
            reduction_factor=_REDUCTION_FACTOR,
        )
        self._last_rungs: dict[str, int] = {}
        for trial in trials:
            for point in trial.points:
                self.decide_pruning(trial.name, build_tune_result(point.metrics, point.progress, evaluation_count))

    def decide_pruning(self, name: str, result: dict[str, Any]) -> str:
        if result[RUNG_KEY] <= self._last_rungs.get(name, 0):
            return TrialScheduler.CONTINUE  # A resumed trial repeats its last report.
        self._last_rungs[name] = result[RUNG_KEY]
        controller: Any = None
        trial: Any = SimpleNamespace(trial_id=name)
        super().on_trial_add(controller, trial)
        return super().on_trial_result(controller, trial, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        # The final training, which follows the trials on their actor, has no rungs.
        return self.decide_pruning(trial.config["name"], result) if RUNG_KEY in result else TrialScheduler.CONTINUE

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        """No-op: `decide_pruning` registers trials."""

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        """No-op: a removed attempt may be resumed."""

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """No-op: a failed trial's infinite loss would raise the cutoff for the others."""
