"""Opens an MLflow store, and handles its errors without revealing credentials."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from stichos.dashboards.mlflow.saved_view import EXPERIMENT_NAME
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, open_atomic_path, remove_temporary_files
from stichos.search.state.tracking_uri import (
    ARTIFACTS_DIRECTORY,
    SQLITE_PREFIX,
    get_store_directory,
    get_tracking_uri,
    is_database_uri,
    is_server_uri,
    redact_credentials,
)
from stichos.search.tracking.relocation import relocate_artifacts

logger = logging.getLogger("stichos")


class MlflowStore:
    def __init__(self, output: Location, uri: str | None = None) -> None:
        """`uri` defaults to the tracking URI of `output`, which also holds the artifacts unless `uri` is a server."""
        self._unredacted_uri = uri = uri or get_tracking_uri(output)
        self.uri, directory = redact_credentials(uri), get_store_directory(output)
        # MLflow's retries take minutes, and can create a run twice.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        try:
            if uri.startswith(SQLITE_PREFIX) and "?" not in uri:
                _create_database(Path(uri.removeprefix(SQLITE_PREFIX)))
            self.client = MlflowClient(uri)
            artifact_location = None if is_server_uri(uri) else (directory / ARTIFACTS_DIRECTORY).as_uri()
            self.experiment_id = self._open_experiment(artifact_location)
            if is_database_uri(uri):
                relocate_artifacts(uri, directory)
                _artifact_repos_cache.clear()  # It is keyed by run id, and a copied store has the same ids.
        except Exception as error:
            cause = self.describe_error(error)
            raise InputError(f"MLflow cannot use {self.uri}: {cause} Check MLFLOW_TRACKING_URI.") from error

    def _open_experiment(self, artifact_location: str | None) -> str:
        if not self.client.get_experiment_by_name(EXPERIMENT_NAME):
            try:
                return self.client.create_experiment(EXPERIMENT_NAME, artifact_location)
            except Exception:
                if not self.client.get_experiment_by_name(EXPERIMENT_NAME):  # A concurrent search may have created it.
                    raise
        experiment = self.client.get_experiment_by_name(EXPERIMENT_NAME)
        if not experiment or experiment.lifecycle_stage != "active":
            raise ValueError(
                f"its {EXPERIMENT_NAME} experiment is deleted; run `mlflow experiments restore` or `mlflow gc`."
            )
        return experiment.experiment_id

    def search_runs(self, filter_string: str) -> list[Run]:
        """Return all pages of the matching runs, including deleted ones."""
        runs, page_token = list[Run](), None
        while True:
            page = self.client.search_runs([self.experiment_id], filter_string, ViewType.ALL, page_token=page_token)
            runs += page
            if not (page_token := page.token):
                return runs

    def describe_error(self, error: Exception) -> str:
        first_line = (str(error) or repr(error)).splitlines()[0]
        return redact_credentials(first_line.replace(self._unredacted_uri, self.uri))

    @contextmanager
    def ignore_client_errors(self, item_name: str) -> Iterator[None]:
        """Log a permanent error, such as a missing permission. An outage is raised, so that the caller retries."""
        try:
            yield
        except Exception as error:
            if _is_outage(error):
                raise
            logger.warning("Cannot upload %s to MLflow: %s", item_name, self.describe_error(error))


def _is_outage(error: Exception) -> bool:
    if isinstance(error, MlflowException):
        return error.get_http_status_code() >= HTTPStatus.INTERNAL_SERVER_ERROR
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return isinstance(error, requests.RequestException)


def _create_database(file: Path) -> None:
    """Create the schema atomically. MLflow's own creation corrupts the file if it is killed or runs concurrently."""
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(".mlflow.lock")):
        if not file.exists():
            remove_temporary_files(file.parent, f".{file.name}.*")
            with open_atomic_path(file) as temporary_path:
                MlflowClient(f"{SQLITE_PREFIX}{temporary_path}").search_experiments()
