"""Adapts the logged metrics and params to the defaults of the MLflow UI's Compare page."""

import math
from typing import Any

from mlflow.entities import Metric

from stichos.dashboards.mlflow.saved_view import OBJECTIVE_METRIC
from stichos.search.state.records import RunRecord, Stage

_DERIVED_SETTINGS = ("intermediate_size", "max_position_embeddings")


def build_metrics(run: RunRecord, first_point_index: int) -> list[Metric]:
    """The page plots the metric that was logged first, so the objective comes first."""
    return [
        Metric(name, value, int(point.time * 1000), point.tokens)
        for point in run.points[first_point_index:]
        for name, value in sorted(point.metrics.items(), key=lambda item: item[0] != OBJECTIVE_METRIC)
    ]


def build_placeholder_metric(run: RunRecord) -> Metric:
    """The page plots only metrics that all selected runs have, so a run without an objective logs NaN."""
    return Metric(OBJECTIVE_METRIC, math.nan, int(run.started * 1000), 0)


def build_params(run: RunRecord, search: RunRecord) -> dict[str, Any]:
    """The page plots the first three differing params by name, so derived ones get a prefix that sorts later."""
    if run.stage not in (Stage.TRIAL, Stage.FINAL):
        return run.params
    derived = [name for name in _DERIVED_SETTINGS if search.params.get(f"pretrain.{name}", "searched") is None]
    return {f"resolved.{name}" if name in derived else name: value for name, value in run.params.items()}
