"""Resolves the MLflow store of an output directory, without importing MLflow."""

import os
import re
from pathlib import Path

from stichos.data_prep.storage.paths import Location

DATABASE_FILE, ARTIFACTS_DIRECTORY = "mlflow.db", "mlartifacts"
SQLITE_PREFIX = "sqlite:///"


def get_store_directory(output: Location) -> Path:
    """SQLite needs a local file, so a bucket maps to a directory on the driver's machine."""
    return output if isinstance(output, Path) else Path.home() / "stichos" / output.scheme / output.key


def get_default_database(output: Location) -> Path:
    return get_store_directory(output) / DATABASE_FILE


def get_default_uri(output: Location) -> str:
    return f"{SQLITE_PREFIX}{get_default_database(output)}"


def get_tracking_uri(output: Location) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or get_default_uri(output)


def is_default_store(uri: str, output: Location) -> bool:
    """Whether `uri` resolves to the database file of `output`."""
    file = Path(uri.removeprefix(SQLITE_PREFIX))
    return uri.startswith(SQLITE_PREFIX) and file.resolve() == get_default_database(output).resolve()


def is_database_uri(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql")) and "://" in uri


def is_server_uri(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def redact_credentials(uri: str) -> str:
    uri = re.sub(r"://[^/].*@", "://***@", uri)
    return re.sub(r"(?i)((?:password|pwd|token|secret|key)(?:=|%3D))[^&]*", r"\1***", uri)
