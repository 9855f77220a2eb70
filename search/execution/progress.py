"""Displays a stage's runs on standard error: a live table in a terminal, and one line per event otherwise."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from stichos.dashboards.formatting import format_duration
from stichos.search.config.space import format_params
from stichos.search.state.records import RunRecord, RunStatus

_MAX_ROWS = 16
_ROW_STYLES = {RunStatus.RUNNING: "bold", RunStatus.PRUNED: "dim", RunStatus.FAILED: "red"}

logger = logging.getLogger("stichos")

# Takes the run that last reported. Returns the empty string if the time is unknown.
DescribeRemaining = Callable[[RunRecord], str]


def format_remaining(seconds: float, scope: str) -> str:
    return f"about {format_duration(max(0.0, seconds))} left {scope}"


def describe_run_remaining(run: RunRecord) -> str:
    if not (run.is_running and run.progress):
        return ""
    return format_remaining(run.seconds * (1 / run.progress - 1), f"in {run.name}")


class ProgressDisplay:
    def __init__(
        self,
        settings: list[str],
        score_name: str,
        live: Live | None,
        describe_remaining: DescribeRemaining = describe_run_remaining,
    ) -> None:
        self._describe_remaining = describe_remaining
        self._settings, self._score_name, self._live = settings, score_name, live
        self._runs: dict[str, RunRecord] = {}

    def show_run(self, run: RunRecord) -> None:
        self._runs[run.name] = run
        if self._live:
            self._live.update(self._build_table(run), refresh=True)
            return
        cells = self._format_cells(run)
        if run.tokens and run.is_running:
            cells = {
                column: cells[column] for column in cells if column not in format_params(run.params, self._settings)
            }
        reason = f" ({run.reason})" if run.reason else ""
        details = ", ".join(f"{column} {cell}" for column, cell in cells.items() if cell)
        remaining = self._describe_remaining(run)
        logger.info("  %s %s%s: %s%s", run.name, run.status, reason, details, f"; {remaining}" if remaining else "")

    def _format_cells(self, run: RunRecord) -> dict[str, str]:
        score = "" if run.best_score is None else f"{run.best_score:.3f}"
        cells = format_params(run.params, self._settings) | {"done": f"{run.progress:.0%}", self._score_name: score}
        for column, attribute in (("word loss", "word_loss"), ("predicted", "predicted_loss")):
            if any(getattr(other, attribute) for other in self._runs.values()):
                cells[column] = f"{value:.3f}" if (value := getattr(run, attribute)) else ""
        return cells

    def _build_table(self, latest: RunRecord) -> Table:
        """List the running runs and the best of the others, sorted by name."""
        ranked = sorted(self._runs.values(), key=lambda run: (not run.is_running, run.rank_score, run.name))
        table = Table("run", *self._format_cells(ranked[0]), "status", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for run in sorted(ranked[:_MAX_ROWS], key=lambda run: run.name):
            table.add_row(run.name, *self._format_cells(run).values(), run.status, style=_ROW_STYLES.get(run.status))
        hidden_note = f"and {len(ranked) - _MAX_ROWS} more" if len(ranked) > _MAX_ROWS else ""
        table.caption = "; ".join(filter(None, [hidden_note, self._describe_remaining(latest)]))
        return table


@contextmanager
def open_progress_display(
    settings: list[str], score_name: str, describe_remaining: DescribeRemaining
) -> Iterator[ProgressDisplay]:
    console = Console(stderr=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield ProgressDisplay(settings, score_name, None, describe_remaining)
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield ProgressDisplay(settings, score_name, live, describe_remaining)
