"""Saved views in the MLflow UI: the table of all searches, and each search's best trials as charts."""

import json
from collections.abc import Mapping, Sequence

EXPERIMENT_NAME = "stichos"
OBJECTIVE_METRIC = "best_val_loss"
DEFAULT_PORT = 5000

_OVERVIEW_KEY = "searches"
_OVERVIEW_METRICS = (OBJECTIVE_METRIC, "word_loss", "dev_accuracy", "test_accuracy")


def get_local_url(port: int = DEFAULT_PORT) -> str:
    return f"http://127.0.0.1:{port}"


def build_runs_url(server: str, experiment_id: str) -> str:
    """Without `workflowType`, the UI opens its GenAI pages."""
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def build_view_url(server: str, experiment_id: str, view_key: str) -> str:
    return f"{build_runs_url(server, experiment_id)}&compareRunsMode=CHART&viewStateShareKey={view_key}"


def build_overview_url(server: str, experiment_id: str) -> str:
    return f"{build_runs_url(server, experiment_id)}&viewStateShareKey={_OVERVIEW_KEY}"


def build_overview_tag(creation_time: float) -> tuple[str, str]:
    """Return the tag of the view of all searches. Without its filter, trials would fill the first page of runs."""
    columns = [*(f"metrics.`{metric}`" for metric in _OVERVIEW_METRICS), "tags.`outcome`"]
    state = {"searchFilter": "tags.stage = 'search'", "selectedColumns": columns}
    return _encode_view(_OVERVIEW_KEY, "All searches", creation_time, state)


def build_view_tag(
    view_key: str, title: str, start_time: float, trial_filter: str, settings: Sequence[str]
) -> tuple[str, str]:
    """Return the key and value of the experiment tag in which the UI stores a saved view."""
    charts: list[dict[str, object]] = [
        {"type": "PARALLEL", "selectedParams": list(settings), "selectedMetrics": [OBJECTIVE_METRIC]},
        {"type": "LINE", "metricKey": "val_loss", "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0},
    ]
    section = {"uuid": "best", "name": "Best trials (a step is a token seen)", "display": True, "isReordered": True}
    objective_column = f"metrics.`{OBJECTIVE_METRIC}`"
    state = {
        "searchFilter": trial_filter,
        "orderByKey": objective_column,
        "orderByAsc": True,
        "runsHiddenMode": "FIRST_10_RUNS",
        "selectedColumns": [objective_column, "tags.`outcome`", *(f"params.`{setting}`" for setting in settings)],
        "isAccordionReordered": True,
        "compareRunSections": [section | {"columns": 1, "cardHeight": 330}],
        "compareRunCharts": [chart | {"uuid": chart["type"], "metricSectionId": section["uuid"]} for chart in charts],
    }
    return _encode_view(view_key, title, start_time, state)


def _encode_view(view_key: str, title: str, creation_time: float, state: Mapping[str, object]) -> tuple[str, str]:
    view = {"name": title, "createdAt": int(creation_time * 1000), "state": json.dumps(state)}
    return f"mlflow.sharedViewState.{view_key}", json.dumps(view)
