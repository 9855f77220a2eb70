"""Writes the reports of one stage's runs to the journal and the progress display."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stichos.search.execution.progress import (
    DescribeRemaining,
    ProgressDisplay,
    describe_run_remaining,
    open_progress_display,
)
from stichos.search.planning.forecast import PREDICTED_LOSS
from stichos.search.state.journal import Journal
from stichos.search.state.records import MetricPoint, RunRecord, RunStatus, Stage, StopReason
from stichos.search.tuning.predictions import extrapolate_prediction
from stichos.trainables.job import Report


class Recorder:
    def __init__(
        self, journal: Journal, stage: Stage, display: ProgressDisplay, on_run_end: Callable[[], None]
    ) -> None:
        self._journal, self._stage, self._display, self._on_run_end = journal, stage, display, on_run_end
        self._last_event_times: dict[str, float] = {}
        self._stage_start_time = time.monotonic() - journal.get_stage_seconds(stage)

    def start_attempt(self, name: str, params: dict[str, Any]) -> None:
        """Record that the run `name` has workers. The first attempt creates its record."""
        self._last_event_times[name] = time.monotonic()
        journal = self._journal
        self._display.show_run(journal.records.get(name) or journal.save_record(RunRecord(name, self._stage, params)))

    def abort_attempt(self, name: str) -> None:
        del self._last_event_times[name]

    def get_active_run(self, name: str) -> RunRecord | None:
        return self._journal.records[name] if name in self._last_event_times else None

    def record_report(self, name: str, report: Report, is_pruned: bool = False) -> None:
        run, now = self._journal.records[name], time.monotonic()
        if report.tokens <= run.tokens and not report.is_last:
            return  # A resumed run repeats its last report.
        point = MetricPoint(time.time(), report.tokens, report.progress, report.metrics)
        status, reason = _derive_status(report, is_pruned)
        run = replace(
            run,
            status=status,
            reason=reason and str(reason),
            updated=point.time,
            device=report.device or run.device,
            tokens=max(run.tokens, report.tokens),
            progress=max(run.progress, report.progress),
            seconds=run.seconds + now - self._last_event_times.pop(name, now),
            stage_seconds=now - self._stage_start_time,
            best_score=report.metrics.get(f"best_{self._stage.metric}", run.best_score),
            word_loss=report.metrics.get("best_word_loss", run.word_loss),
            predicted_loss=report.metrics.get(PREDICTED_LOSS, run.predicted_loss),
            group_losses=report.group_losses or run.group_losses,
            points=(*run.points, point) if report.metrics else run.points,
        )
        run = extrapolate_prediction(run, self._journal.records.values())
        self._display.show_run(self._journal.save_record(run))
        if run.is_running:
            self._last_event_times[name] = now
        else:
            self._on_run_end()


@contextmanager
def open_recorder(
    journal: Journal,
    stage: Stage,
    displayed_settings: list[str],
    on_run_end: Callable[[], None],
    describe_remaining: DescribeRemaining = describe_run_remaining,
) -> Iterator[Recorder]:
    with open_progress_display(displayed_settings, stage.metric.removeprefix("val_"), describe_remaining) as display:
        yield Recorder(journal, stage, display, on_run_end)


def _derive_status(report: Report, is_pruned: bool) -> tuple[RunStatus, str | None]:
    if report.failure:
        return RunStatus.FAILED, report.failure
    if report.progress == 1:
        return RunStatus.FINISHED, None
    if report.is_last:
        return RunStatus.TIMED_OUT, StopReason.OUT_OF_TIME
    return (RunStatus.PRUNED, StopReason.PRUNED) if is_pruned else (RunStatus.RUNNING, None)
