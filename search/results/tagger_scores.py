"""Scores a trained tagger on the test set."""

import re
import time
from dataclasses import replace
from typing import Any

from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.state.records import MetricPoint, RunRecord

_INVALID_METRIC_CHARACTER = re.compile(r"[^\w-]")


def has_test_scores(run: RunRecord) -> bool:
    return "raw_accuracy" in (run.scores or {})


def score_tagger(
    run: RunRecord, tagger_directory: Location, treebank: Treebank, mlm_directory: Location, device: str
) -> RunRecord:
    """Return `run` with its scores. `mlm_directory` is the pretrained model, whose text may overlap the test set."""
    from stichos.trainables.tagging.evaluation import evaluate_tagger

    assert run.best_score is not None
    scores: dict[str, Any] = {**evaluate_tagger(tagger_directory, treebank, device, TrainingIndex(mlm_directory))}
    scores |= {"dev_accuracy": run.best_score, "below_baseline": run.best_score < scores["dev_baseline_accuracy"]}
    metrics = {"test_accuracy": scores["accuracy"], "test_raw_accuracy": scores["raw_accuracy"]}
    metrics |= {name: scores[name] for name in ("baseline_accuracy", "dev_raw_accuracy", "dev_baseline_accuracy")}
    for tag, row in scores["by_tag"].items():
        suffix = _INVALID_METRIC_CHARACTER.sub("_", tag)
        metrics |= {f"test_{name}/{suffix}": row[name] for name in ("precision", "recall", "f1")}
    point = MetricPoint(time.time(), run.tokens, run.progress, metrics)
    return replace(run, scores=scores, points=(*run.points, point))
