"""Updates the artifact URIs in an MLflow database after its output directory was moved or copied.

MLflow stores absolute URIs and has no API to change them, so this module updates its tables directly.
"""

import logging
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import sqlalchemy as sql

from stichos.dashboards.mlflow.saved_view import EXPERIMENT_NAME
from stichos.data_prep.storage.paths import Location
from stichos.search.state.tracking_uri import (
    ARTIFACTS_DIRECTORY,
    get_default_database,
    get_default_uri,
    is_default_store,
)

_OWNER_COLUMNS = [("runs", "artifact_uri"), ("logged_models", "artifact_location")]
_URI_COLUMNS = [
    ("experiments", "artifact_location"),
    *_OWNER_COLUMNS,
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]

logger = logging.getLogger("stichos")


def relocate_default_store(output: Location) -> None:
    """A failure only logs a warning, because the callers also work with a read-only store."""
    if isinstance(output, Path) and get_default_database(output).is_file():
        try:
            relocate_artifacts(get_default_uri(output.resolve()), output.resolve())
        except (sql.exc.SQLAlchemyError, OSError) as error:
            cause = str(error).partition("\n")[0]
            logger.warning("Cannot update the artifact paths in %s: %s", get_default_database(output), cause)


def relocate_artifacts(database_uri: str, directory: Path) -> None:
    """Point the experiment's URIs into `directory`, if it contains the database or the moved artifacts."""
    engine = sql.create_engine(database_uri, poolclass=sql.NullPool)
    with engine.begin() as connection:
        query = sql.text("SELECT artifact_location FROM experiments WHERE name = :name")
        old_root = connection.scalar(query, {"name": EXPERIMENT_NAME})
        new_root = (directory / ARTIFACTS_DIRECTORY).as_uri()
        if not old_root or old_root == new_root or not old_root.startswith("file:"):
            return
        paths = [
            (_convert_uri_to_path(uri), _convert_uri_to_path(new_root + uri.removeprefix(old_root)))
            for table, column in _OWNER_COLUMNS
            for uri in connection.scalars(sql.select(sql.column(column, sql.String)).select_from(sql.table(table)))
            if uri and uri.startswith(f"{old_root}/")
        ]
        has_moved = not _convert_uri_to_path(old_root).exists() and any(new_path.exists() for _, new_path in paths)
        if not (has_moved or is_default_store(database_uri, directory)):
            return
        for old_path, new_path in paths:
            _copy_missing_directory(old_path, new_path)
        for table, name in _URI_COLUMNS:
            column = sql.column(name, sql.String)
            suffix = sql.func.substr(column, len(old_root) + 1, type_=sql.String)
            is_inside = (column == old_root) | (sql.func.substr(column, 1, len(old_root) + 1) == f"{old_root}/")
            connection.execute(sql.table(table, column).update().where(is_inside).values({name: new_root + suffix}))
    logger.info("MLflow's artifacts are now read from %s", directory / ARTIFACTS_DIRECTORY)


def _copy_missing_directory(old_path: Path, new_path: Path) -> None:
    """A writer that did not relocate the store, such as Stichos 0.8.0, puts new artifacts at the old path."""
    if not new_path.exists() and old_path.is_dir():
        temporary_path = shutil.copytree(old_path, new_path.with_name(f".{new_path.name}.partial"), dirs_exist_ok=True)
        Path(temporary_path).rename(new_path)


def _convert_uri_to_path(uri: str) -> Path:
    return Path(url2pathname(urlparse(uri).path))
