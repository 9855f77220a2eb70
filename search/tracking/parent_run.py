"""Builds the record of the parent run: the data, the corpus statistics and the package versions."""

from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.dataset.statistics import CorpusStatistics, format_statistics
from stichos.data_prep.storage.paths import format_json
from stichos.search.config.schema import flatten_dict
from stichos.search.state.records import MetricPoint, RunRecord, Stage

_PACKAGES = ("stichos", "torch", "ray", "hyperopt", "tokenizers", "transformers", "mlflow")


def build_parent_record(
    name: str, params: dict[str, Any], data: PreparedData, statistics: CorpusStatistics | None
) -> RunRecord:
    tags = {"search": name, "data.fingerprint": data.manifest.fingerprint}
    tags |= {f"version.{package}": _get_package_version(package) for package in _PACKAGES}
    record = RunRecord(Stage.SEARCH, Stage.SEARCH, params | flatten_dict(data.manifest.to_dict(), "corpus."), tags)
    if not statistics:
        return record
    totals = {
        key.replace(" ", "_"): count for key, count in flatten_dict(statistics.total.to_dict(), "corpus/").items()
    }
    files = {"corpus.json": format_json(statistics.to_dict()), "corpus.txt": format_statistics(statistics) + "\n"}
    return replace(record, points=(MetricPoint(record.started, 0, 0.0, totals),), files=files)


def _get_package_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # A job's uploaded checkout is not installed.
        return "not installed"
