"""Reads the status of searches for `stichos list` and `stichos status`. Nothing is written."""

import shlex
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from stichos.data_prep.errors import InputError, make_damaged_file_error
from stichos.data_prep.storage.paths import Location, list_directory
from stichos.search.layout import TAGGER_EXPORT, SearchLayout
from stichos.search.results.summary import Summary, read_summary
from stichos.search.state.locking import is_directory_locked
from stichos.search.state.records import RunRecord, RunStatus, Stage
from stichos.search.state.search_directory import SearchDirectory

_DATA_STAGE = "data"
# In a bucket, each killed driver's lease takes 15 s to check, so searches are read concurrently.
_READER_THREAD_COUNT = 16


class SearchStatus(StrEnum):
    RUNNING = "running"
    DEAD = "dead"
    """No process holds the lock, and the driver recorded no end: it was killed, or its machine went down."""
    STOPPED = "stopped"
    FAILED = "failed"
    FINISHED = "finished"
    UNREADABLE = "unreadable"
    """Only in a listing: the files are damaged, foreign or from a newer release."""


@dataclass(frozen=True)
class SearchOverview:
    """The field names are the keys of `stichos status --json`. None means unknown or not applicable."""

    name: str
    directory: str
    status: SearchStatus
    updated: str | None = None
    """The time of the last journal entry, in ISO 8601."""
    stage: str | None = None
    trials: dict[str, int] = field(default_factory=dict)
    """The number of started trials, by status."""
    max_trials: int | None = None
    progress: dict[str, float] = field(default_factory=dict)
    """The completed fraction of each unfinished run, by name."""
    val_loss: float | None = None
    word_loss: float | None = None
    tagger_accuracy: float | None = None
    resume_command: str | None = None
    message: str | None = None


@dataclass(frozen=True)
class StoredSearch:
    overview: SearchOverview
    directory: SearchDirectory
    summary: Summary | None
    """None unless the search has finished."""


def list_searches(output: Location) -> list[SearchOverview]:
    """Return the searches in `output`, most recently updated first. Other directories are omitted."""
    try:
        if not output.is_dir():
            raise InputError(f"--output {output} is not a directory. Run a search first, or pass another --output.")
        if SearchLayout(output).journal.is_dir() and SearchLayout(output).state.is_file():
            raise InputError(f"--output {output} is a search. Pass its parent directory, or use `stichos status`.")
        paths = list_directory(output)
    except OSError as error:
        raise InputError(f"--output {output} cannot be read: {error.strerror}. Check its permissions.") from error
    executor = ThreadPoolExecutor(_READER_THREAD_COUNT)
    try:
        overviews = [overview for overview in executor.map(_read_listing_entry, paths) if overview]
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    # A running search has no journal until its data is prepared.
    return sorted(
        overviews, key=lambda overview: (overview.status == SearchStatus.RUNNING, overview.updated or ""), reverse=True
    )


def read_search(path: Location) -> StoredSearch:
    """Raises InputError if `path` is not a readable search directory."""
    layout = SearchLayout(path)
    try:
        if not _is_search_directory(layout):
            raise InputError(f"{path} is not a search directory. Pass one that `stichos list` shows, as runs/NAME.")
        # In the opposite order, a search that finishes between the two steps would appear dead.
        is_locked = is_directory_locked(path)
        return _read_stored_search(SearchDirectory(layout), is_locked)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise make_damaged_file_error(path, repr(error)) from error


def _read_listing_entry(path: Location) -> SearchOverview | None:
    try:
        return read_search(path).overview if _is_search_directory(SearchLayout(path)) else None
    except (InputError, OSError) as error:
        return SearchOverview(path.name, str(path), SearchStatus.UNREADABLE, message=str(error))


def _is_search_directory(layout: SearchLayout) -> bool:
    """Until the data is prepared, a new search's directory contains only its lock."""
    return layout.state.is_file() or (layout.lock.exists() and list_directory(layout.root) == [layout.lock])


def _read_stored_search(directory: SearchDirectory, is_locked: bool) -> StoredSearch:
    layout, journal, plan = directory.layout, directory.journal, directory.state.plan
    status = SearchStatus.RUNNING if is_locked else _get_unlocked_status(directory)
    summary = read_summary(layout.summary) if status == SearchStatus.FINISHED else None
    runs = [run for run in journal.records.values() if run.stage != Stage.SEARCH]
    open_runs = [] if summary else [run for run in runs if run.is_running]
    trial_statuses = (
        RunStatus.INTERRUPTED if trial.is_running and not is_locked else trial.status
        for trial in journal.list_runs(Stage.TRIAL)
    )
    is_resumable = not (is_locked or directory.is_finished)
    overview = SearchOverview(
        name=layout.root.name,
        directory=str(layout.root),
        status=status,
        updated=_find_update_time(directory),
        stage=None if summary else _find_stage(directory, open_runs or runs),
        trials=dict(Counter(map(str, trial_statuses))),
        max_trials=directory.state.settings.get("search.trials", plan.trial_count if plan else None),
        progress={run.name: run.progress for run in open_runs},
        **(_get_summary_scores(summary) if summary else _find_journal_scores(directory)),
        resume_command=_build_resume_command(layout) if is_resumable else None,
        message="The MLflow export is incomplete." if summary and is_resumable else None,
    )
    return StoredSearch(overview, directory, summary)


def _get_unlocked_status(directory: SearchDirectory) -> SearchStatus:
    if directory.is_finished:
        return SearchStatus.FINISHED
    search = directory.journal.records.get(Stage.SEARCH)
    if not search or search.is_running:
        return SearchStatus.DEAD
    if search.status == RunStatus.FINISHED and directory.state.has_searched and directory.layout.summary.exists():
        return SearchStatus.FINISHED
    return SearchStatus.FAILED if search.status == RunStatus.FAILED else SearchStatus.STOPPED


def _find_stage(directory: SearchDirectory, runs: list[RunRecord]) -> str:
    if runs:
        return str(max(runs, key=lambda run: run.updated).stage)
    return str(Stage.TRIAL) if directory.journal.records else _DATA_STAGE


def _find_update_time(directory: SearchDirectory) -> str | None:
    layout, records = directory.layout, directory.journal.records
    # Records that were migrated from format 1 have the current time, because that format stored none.
    if records and not directory.unsaved_records:
        timestamp = max(record.updated for record in records.values())
    elif isinstance(file := layout.state if layout.state.exists() else layout.root, Path):
        timestamp = file.stat().st_mtime
    else:
        return None
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def _get_summary_scores(summary: Summary) -> dict[str, Any]:
    best: dict[str, Any] = dict(summary["best"])
    accuracy = (summary["tagger"] or {}).get("accuracy")
    return _convert_scores(best["val_loss"], best.get("word_loss"), accuracy)


def _find_journal_scores(directory: SearchDirectory) -> dict[str, Any]:
    val_loss = word_loss = None
    if best := directory.find_best_model(is_finished=False):
        val_loss, word_loss = best.run.best_score, best.run.word_loss
    tagger = directory.get_exported_run(TAGGER_EXPORT)
    return _convert_scores(val_loss, word_loss, (tagger.scores or {}).get("accuracy") if tagger else None)


def _convert_scores(val_loss: Any, word_loss: Any, tagger_accuracy: Any) -> dict[str, Any]:
    """A damaged value raises here, so that it cannot break the formatting of a whole listing."""
    scores = {"val_loss": val_loss, "word_loss": word_loss, "tagger_accuracy": tagger_accuracy}
    return {name: None if score is None else float(score) for name, score in scores.items()}


def _build_resume_command(layout: SearchLayout) -> str | None:
    """None if config.yaml is missing, or is in a bucket, from which `stichos search` cannot read it."""
    if not (isinstance(layout.config, Path) and layout.config.is_file()):
        return None
    return shlex.join(["stichos", "search", str(layout.config), f"name={layout.root.name}"])
