"""Computes the cost of a search, the savings from pruning, and the importance of each setting."""

import math
from typing import NamedTuple

from stichos.dashboards.report.data import Outcome, ReportData, Run, Setting, is_numeric

_MIN_TRIALS, _MIN_TRIALS_PER_SETTING = 12, 3
# Below this out-of-bag R², the forest predicts little better than the mean.
_MIN_EXPLAINED_VARIANCE = 0.15


class Costs(NamedTuple):
    """Times are summed over workers."""

    seconds: float
    trial_seconds: float
    tokens: int
    pruned_count: int
    saved_seconds: float

    @property
    def saved_fraction(self) -> float:
        """Relative to the cost of the trials without pruning."""
        return self.saved_seconds / (self.saved_seconds + self.trial_seconds) if self.saved_seconds else 0.0


class Importance(NamedTuple):
    fractions: dict[str, float]
    """By setting label, largest first. Empty if the settings do not predict the ranks of the trials."""
    explained_variance: float


def compute_costs(data: ReportData) -> Costs:
    runs, pruned = data.trials + data.later_runs, [trial for trial in data.trials if trial.outcome == Outcome.PRUNED]
    return Costs(
        seconds=sum(run.worker_seconds for run in runs),
        trial_seconds=sum(trial.worker_seconds for trial in data.trials),
        tokens=sum(run.tokens for run in runs),
        pruned_count=len(pruned),
        saved_seconds=sum(map(_estimate_remaining_seconds, pruned)),
    )


def _estimate_remaining_seconds(trial: Run) -> float:
    """Use the last throughput, because `trial.seconds` includes the startup time."""
    throughput = trial.curve[-1].metrics.get("tokens_per_second") if trial.curve else None
    seconds = trial.tokens / throughput if throughput else trial.seconds
    return seconds * trial.worker_count * (1 / trial.progress - 1)


def get_min_trial_count(settings: list[Setting]) -> int:
    return max(_MIN_TRIALS, _MIN_TRIALS_PER_SETTING * len(settings))


def compute_importance(trials: list[Run], settings: list[Setting]) -> Importance | None:
    """Return None for too few `trials`. The forest fits ranks, so a failure ranks last and outliers do not dominate."""
    trials = [trial for trial in trials if trial.is_conclusive]
    if not settings or len(trials) < get_min_trial_count(settings):
        return None
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    columns = [[trial.params.get(setting.name) for trial in trials] for setting in settings]
    ranked_columns = (rankdata(column if is_numeric(column) else list(map(str, column))) for column in columns)
    features = list(zip(*ranked_columns, strict=True))
    ranks = rankdata([trial.score if trial.is_scored else math.inf for trial in trials])
    forest = RandomForestRegressor(64, min_samples_leaf=2, oob_score=True, random_state=0).fit(features, ranks)
    if len(set(ranks)) == 1 or forest.oob_score_ < _MIN_EXPLAINED_VARIANCE:
        return Importance({}, 0.0)
    scores = permutation_importance(forest, features, ranks, n_repeats=4, random_state=0).importances_mean.clip(min=0)
    fractions = {setting.label: float(score / scores.sum()) for setting, score in zip(settings, scores, strict=True)}
    return Importance(dict(sorted(fractions.items(), key=lambda item: -item[1])), forest.oob_score_)
