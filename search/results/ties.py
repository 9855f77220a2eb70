"""Finds the trials that the evidence cannot tell from the best one."""

import math

from stichos.dashboards.intervals import compute_accuracy_interval, compute_half_width
from stichos.search.state.journal import Journal
from stichos.search.state.records import RunRecord, Stage

# The 95% ranges, in nats per token, of the difference between two seeds of a trial and between two predictions' errors.
_SEED_MARGIN, _PREDICTION_MARGIN = 0.04, 0.1


def list_tied_trials(journal: Journal, best: RunRecord) -> list[str]:
    """Return names, best first. Without a prediction, a pruned trial has trained too little to compare."""
    if candidates := [run for run in journal.list_runs(Stage.CANDIDATE) if run.has_succeeded]:
        return _list_tied_candidates(candidates, best)
    trials = [trial for trial in journal.list_runs(Stage.TRIAL) if trial.has_succeeded and trial.name != best.name]
    comparable = [trial for trial in trials if trial.predicted_loss or trial.progress >= best.progress]
    tied = [trial for trial in comparable if trial.rank_score - best.rank_score <= _compute_margin(trial, best)]
    return [trial.name for trial in sorted(tied, key=lambda trial: trial.rank_score)]


def _compute_margin(trial: RunRecord, best: RunRecord) -> float:
    """Trials share their validation masks, so their difference is paired by group."""
    metric = "word_loss" if best.word_loss else "val_loss"
    pairs = zip(trial.group_losses.get(metric, []), best.group_losses.get(metric, []), strict=False)
    sampling_margin = compute_half_width([loss - best_loss for loss, best_loss in pairs]) or 0.0
    unit_ratio = best.objective / (best.best_score or 1)
    return math.hypot(sampling_margin, unit_ratio * (_PREDICTION_MARGIN if best.predicted_loss else _SEED_MARGIN))


def _list_tied_candidates(candidates: list[RunRecord], best: RunRecord) -> list[str]:
    ranked = sorted(candidates, key=lambda run: run.objective)
    accuracy, word_count = -ranked[0].objective, ranked[0].points[-1].metrics["dev_words"]
    low, high = compute_accuracy_interval(accuracy, round(word_count))
    margin = (high - low) / math.sqrt(2)
    return [str(run.source) for run in ranked if run.source != best.name and accuracy + run.objective <= margin]
