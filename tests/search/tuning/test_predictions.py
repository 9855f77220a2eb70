import pytest

from stichos.search.state.records import MetricPoint, RunRecord, RunStatus, Stage
from stichos.search.tuning.predictions import extrapolate_prediction


def make_trial(status, *predictions):
    progresses = (0.25, 0.5, 1.0)[: len(predictions)]
    pairs = zip(progresses, predictions, strict=True)
    points = tuple(MetricPoint(0, 1, progress, {"predicted_loss": loss}) for progress, loss in pairs)
    fields = {"status": status, "points": points, "progress": progresses[-1], "predicted_loss": predictions[-1]}
    return RunRecord("trial", Stage.TRIAL, {}, **fields)


@pytest.mark.parametrize("status", [RunStatus.PRUNED, RunStatus.TIMED_OUT])
@pytest.mark.parametrize("last_prediction", [5.9, 5.3])
def test_extrapolation_preserves_loss_difference_to_finished_trial(status, last_prediction):
    finished, stopped = make_trial(RunStatus.FINISHED, 5.6, 5.61, last_prediction), make_trial(status, 5.64)
    extrapolated = extrapolate_prediction(stopped, [finished, make_trial(RunStatus.PRUNED, 5.7, 9.0)])
    assert extrapolated.predicted_loss == pytest.approx(last_prediction + 0.04)
    assert extrapolated.points == stopped.points
    assert extrapolate_prediction(extrapolated, [finished]) == extrapolated


def test_extrapolation_requires_stopped_trial_and_finished_reference():
    finished, pruned = make_trial(RunStatus.FINISHED, 5.6, 5.7, 5.9), make_trial(RunStatus.PRUNED, 5.64)
    assert extrapolate_prediction(pruned, [make_trial(RunStatus.RUNNING, 5.6, 5.8)]) == pruned
    assert extrapolate_prediction(finished, [finished]) == finished
