"""Exports the journal from a background thread, so that training never blocks on MLflow."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from stichos.data_prep.errors import StorageError
from stichos.search.state.journal import Journal
from stichos.search.state.records import Records, RunRecord, RunStatus, Stage, resolve_display_statuses
from stichos.search.tracking.exporter import MlflowExporter

_RETRY_DELAY_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 5

logger = logging.getLogger("stichos")


class BackgroundExporter:
    def __init__(self, exporter: MlflowExporter, records: Records) -> None:
        self.exporter = exporter
        self._records = dict(records)
        self._pending_names = dict.fromkeys(records)
        self._condition = threading.Condition()
        self._is_failing = self._is_closed = False
        threading.Thread(target=self._run_export_loop, daemon=True).start()

    def enqueue_record(self, record: RunRecord) -> None:
        with self._condition:
            self._records[record.name] = record
            self._pending_names[record.name] = None
            self._condition.notify_all()

    def flush(self, timeout_seconds: float = 2) -> bool:
        """Return whether all pending records were exported within `timeout_seconds`."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._pending_names, timeout_seconds)

    def try_request(self, request: Callable[[], object]) -> bool:
        """Run `request` in the calling thread, and return whether it succeeded. Call `flush` first."""
        try:
            request()
        except Exception as error:
            logger.warning("MLflow has failed: %s", self.exporter.store.describe_error(error))
            return False
        return True

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _run_export_loop(self) -> None:
        needs_fetch, has_ever_failed = True, False
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending_names or self._is_closed)
                if self._is_closed:
                    return
                records, name = dict(self._records), next(iter(self._pending_names))
            try:
                # A request that timed out can create its run later, so fetch again before the parent's last write.
                if needs_fetch or (has_ever_failed and name == Stage.SEARCH):
                    self.exporter.fetch_remote_runs(records)
                self.exporter.export_record(records[name], records)
                needs_fetch = False
            except Exception as error:
                needs_fetch = has_ever_failed = True  # A failed request may still have been applied.
                self._handle_failure(error)
            with self._condition:
                del self._pending_names[name]
                if needs_fetch or self._records[name] is not records[name]:
                    self._pending_names[name] = None
                if self._is_failing and not self._pending_names:
                    self._is_failing = False
                    logger.info("MLflow is up to date again")
                self._condition.notify_all()

    def _handle_failure(self, error: Exception) -> None:
        if not self._is_failing:
            logger.warning("MLflow has failed, and will be retried: %s", self.exporter.store.describe_error(error))
        self._is_failing = True
        time.sleep(_RETRY_DELAY_SECONDS)


@contextmanager
def track_journal(exporter: MlflowExporter, journal: Journal, search: RunRecord) -> Iterator[BackgroundExporter]:
    """Start or resume the parent run `search`, and export every journal change. An exception ends all open runs."""
    if previous := journal.records.get(Stage.SEARCH):
        search = replace(search, key=previous.key, started=previous.started, files=previous.files | search.files)
    journal.save_record(search)
    tracker = BackgroundExporter(exporter, journal.records)
    journal.on_change = tracker.enqueue_record
    try:
        yield tracker
    except BaseException as error:
        status = RunStatus.FAILED if isinstance(error, Exception) else RunStatus.INTERRUPTED
        search = replace(journal.records[Stage.SEARCH], status=status, updated=time.time())
        for record in resolve_display_statuses(journal.records, search).values():
            if record.status == status:
                tracker.enqueue_record(record)
        with suppress(StorageError):
            journal.save_record(search)
        tracker.flush(_SHUTDOWN_TIMEOUT_SECONDS)
        raise
    finally:
        tracker.close()
