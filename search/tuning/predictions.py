"""Makes the predicted losses of trials that stopped early comparable with those of finished trials."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stichos.search.planning.forecast import PREDICTED_LOSS
from stichos.search.state.records import RunRecord, RunStatus


def extrapolate_prediction(trial: RunRecord, other_trials: Iterable[RunRecord]) -> RunRecord:
    """If `trial` stopped early, add the mean change of the finished trials' predictions after its progress.

    On a corpus that is harder than the law assumes, every prediction rises during a trial, so a pruned one would win.
    """
    if trial.status not in (RunStatus.PRUNED, RunStatus.TIMED_OUT) or not trial.points:
        return trial
    finished_trials = (other for other in other_trials if other.has_finished and other.predicted_loss)
    changes = [_compute_prediction_change(other, trial.progress) for other in finished_trials]
    if not (changes and (prediction := trial.points[-1].metrics.get(PREDICTED_LOSS))):
        return trial
    return replace(trial, predicted_loss=prediction + float(np.mean(changes)))


def _compute_prediction_change(trial: RunRecord, progress: float) -> float:
    predictions = [point.metrics[PREDICTED_LOSS] for point in trial.points]
    return predictions[-1] - float(np.interp(progress, [point.progress for point in trial.points], predictions))
