"""Rebuilds a local MLflow store from the journals in a bucket. The original store is on the cluster's head."""

import logging
from pathlib import Path

import pooch

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.bucket import BucketPath
from stichos.data_prep.storage.paths import list_directory
from stichos.search.layout import SearchLayout
from stichos.search.state.records import Stage, resolve_display_statuses
from stichos.search.state.search_directory import SearchDirectory
from stichos.search.state.tracking_uri import get_default_uri
from stichos.search.tracking.exporter import MlflowExporter
from stichos.search.tracking.store import MlflowStore

logger = logging.getLogger("stichos")


def import_bucket_searches(output: BucketPath) -> str:
    """Return the local store's tracking URI. No search writes to it, so running searches can be imported too."""
    store_directory = Path(pooch.os_cache("stichos")) / "views" / output.scheme / output.key
    layouts = [layout for layout in map(SearchLayout, list_directory(output)) if layout.journal.is_dir()]
    if not layouts:
        raise InputError(f"--output {output} contains no search. Run one first, or pass another --output.")
    store = MlflowStore(store_directory, uri := get_default_uri(store_directory))
    for layout in layouts:
        logger.info("Reading %s", layout.root)
        directory = SearchDirectory(layout)
        if search := directory.journal.records.get(Stage.SEARCH):
            exporter = MlflowExporter(store, directory.state.id)
            exporter.export_records(*resolve_display_statuses(directory.journal.records, search).values())
            if layout.report.exists():
                exporter.log_file(search, layout.report.name, layout.report.read_bytes().decode())
    return uri
