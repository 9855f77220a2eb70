"""Registers exported models in MLflow. Models share a name only if they were scored on the same dev data."""

import hashlib
import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from stichos.data_prep.config import Label, Language
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.treebanks.labels import get_class_names
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.layout import MLM_EXPORT, TAGGER_EXPORT
from stichos.search.results.summary import RegisteredModel
from stichos.search.state.records import RunRecord, Stage
from stichos.search.tracking.exporter import MlflowExporter
from stichos.search.tracking.pyfunc_model import save_pyfunc_model

BEST_ALIAS = "best"
_TAGGER_SCORE_TAGS = ("dev_raw_accuracy", "dev_baseline_accuracy", "below_baseline")


@dataclass(frozen=True)
class ModelExport:
    kind: str
    name: str
    description: str
    directory: Location
    run: RunRecord

    @classmethod
    def from_language_model(cls, directory: Location, run: RunRecord, data: PreparedData, length: int) -> "ModelExport":
        fingerprint = data.manifest.fingerprint
        name = f"stichos-mlm-{data.manifest.language}-{_compute_digest([fingerprint, length])}"
        description = f"Validated on the data {fingerprint}, in sequences of {length} tokens."
        return cls(MLM_EXPORT, name, description, directory, run)

    @classmethod
    def from_tagger(
        cls, directory: Location, run: RunRecord, treebank: Treebank, language: Language, label: Label
    ) -> "ModelExport":
        dev = [(sentence.words, get_class_names(sentence, label)) for sentence in treebank.dev]
        name = f"stichos-tagger-{language}-{label}-{_compute_digest(dev)}"
        description = f"Scored on {len(dev):,} dev sentences of {treebank.counts[0].name}."
        return cls(TAGGER_EXPORT, name, description, directory, run)


def register_models(exporter: MlflowExporter, exports: list[ModelExport]) -> dict[str, RegisteredModel]:
    """Return the registered models by kind. Their runs must have been exported."""
    models = {}
    for export in exports:
        run_id = exporter.get_run_id(export.run)
        assert run_id
        with exporter.store.ignore_client_errors(str(export.directory)):
            models[export.kind] = register_model(exporter.store.client, run_id, export)
    return models


def register_model(client: MlflowClient, run_id: str, export: ModelExport) -> RegisteredModel:
    """Add a version for `run_id` unless it has one, and update the alias."""
    try:
        client.create_registered_model(export.name, description=export.description)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    existing = next((version for version in list_versions(client, export.name) if version.run_id == run_id), None)
    return update_best_alias(client, export.kind, existing or _create_version(client, run_id, export))


def list_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    return client.search_model_versions(f"name = '{name}'")


def build_score_tags(kind: str, run: RunRecord) -> dict[str, str]:
    scores = run.scores or {}
    tags = {key: str(scores[key]) for key in _TAGGER_SCORE_TAGS if key in scores}
    return {_get_score_tag(kind): str(run.best_score)} | tags


def _get_score_tag(kind: str) -> str:
    return (Stage.FINAL if kind == MLM_EXPORT else Stage.TAGGER).metric


def _create_version(client: MlflowClient, run_id: str, export: ModelExport) -> ModelVersion:
    run = client.get_run(run_id)
    tags = build_score_tags(export.kind, export.run) | {"search": run.data.tags.get("search", "")}
    logged = client.create_logged_model(run.info.experiment_id, export.kind, run_id, tags, run.data.params)
    with tempfile.TemporaryDirectory(prefix="stichos-model-") as staging_directory:
        model = Model(logged.artifact_location, run_id, metadata={"kind": export.kind}, model_id=logged.model_id)
        save_pyfunc_model(export.directory, Path(staging_directory), model)
        client.log_model_artifacts(logged.model_id, staging_directory)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, export.run.tokens)])
    # MLflow would resolve a `models:/` source in the process's default store instead of the client's.
    return client.create_model_version(export.name, logged.artifact_location, run_id, tags, model_id=logged.model_id)


def update_best_alias(client: MlflowClient, kind: str, version: ModelVersion) -> RegisteredModel:
    """MLflow has no compare-and-set, so the versions are read again after every change, in case of a race."""
    name, score_tag, sign = version.name, _get_score_tag(kind), -1 if kind == MLM_EXPORT else 1
    while True:
        current = int(client.get_registered_model(name).aliases.get(BEST_ALIAS, 0))
        tags = {int(candidate.version): candidate.tags for candidate in list_versions(client, name)}
        excluded = _find_versions_below_baseline(tags)
        if current in excluded:
            client.delete_registered_model_alias(name, BEST_ALIAS)
            continue
        scores = {
            number: sign * float(tags[number][score_tag])
            for number in tags.keys() - excluded
            if score_tag in tags[number]
        }
        best = max(sorted(scores), key=scores.__getitem__, default=current)
        # A version that the user registered has no score, and keeps the alias.
        if best == current or (current and scores[best] <= scores.get(current, math.inf)):
            return {"name": name, "version": int(version.version), "is_best": current == int(version.version)}
        client.set_registered_model_alias(name, BEST_ALIAS, str(best))


def _find_versions_below_baseline(tags_by_version: dict[int, dict[str, str]]) -> set[int]:
    """A version without the `below_baseline` tag is compared with the lowest baseline of the others."""
    baselines = [tags["dev_baseline_accuracy"] for tags in tags_by_version.values() if "dev_baseline_accuracy" in tags]
    baseline = min(map(float, baselines), default=0)
    return {
        version
        for version, tags in tags_by_version.items()
        if tags.get("below_baseline", str(float(tags.get("dev_accuracy", 1)) < baseline)) == "True"
    }


def _compute_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]
