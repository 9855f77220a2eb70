"""The `list` and `status` commands."""

import logging
import shlex
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from stichos.data_prep.storage.paths import parse_location, resolve_location
from stichos.search.cli import JsonFlag, format_json

if TYPE_CHECKING:
    from stichos.search.results.status import SearchOverview

_STATUS_DESCRIPTIONS = {
    "dead": "dead: its process ended without recording a stop",
    "stopped": "stopped: it was interrupted",
    "failed": "failed: it ended with an error, which the command printed",
}

logger = logging.getLogger("stichos")


def run_list_command(
    output: Annotated[str, typer.Option(metavar="DIR", help="The searches' output directory or bucket.")] = "runs",
    as_json: JsonFlag = False,
) -> None:
    """List the searches in an output directory, with their status and scores."""
    from stichos.search.results.status import list_searches

    overviews = list_searches(resolve_location(parse_location(output)))
    if as_json:
        print(format_json(list(map(asdict, overviews))))
    elif not overviews:
        logger.info("%s contains no search.", output)
    else:
        print(_format_listing(overviews), flush=True)
        for overview in overviews:
            if overview.message:
                logger.warning("%s: %s", overview.name, overview.message)


def run_status_command(
    run_dir: Annotated[str, typer.Argument(metavar="RUN_DIR", help="A search directory, on disk or in a bucket.")],
    as_json: JsonFlag = False,
) -> None:
    """Show whether a search is running, its progress, and how to resume it."""
    from stichos.search.results.status import read_search

    overview = read_search(resolve_location(parse_location(run_dir))).overview
    print(format_json(asdict(overview)) if as_json else _format_status(overview))


def _format_listing(overviews: "list[SearchOverview]") -> str:
    rows = [("Name", "Status", "Updated", "Trials", "Loss", "Word loss", "Accuracy")]
    rows += [
        (
            overview.name,
            overview.status,
            _format_time(overview.updated, "%Y-%m-%d %H:%M") or "-",
            str(sum(overview.trials.values()) or "-"),
            _format_number(overview.val_loss, ".3f") or "-",
            _format_number(overview.word_loss, ".3f") or "-",
            _format_number(overview.tagger_accuracy, ".2%") or "-",
        )
        for overview in overviews
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specifications = [f"{alignment}{width}" for alignment, width in zip("<<<>>>>", widths, strict=True)]
    return "\n".join("  ".join(map(format, row, specifications)) for row in rows)


def _format_status(overview: "SearchOverview") -> str:
    trials = ", ".join(f"{count} {status}" for status, count in overview.trials.items())
    if trials and overview.max_trials and overview.stage == "trial":
        trials += f", of at most {overview.max_trials}"
    resume_hint = overview.resume_command
    if not resume_hint and (overview.status in _STATUS_DESCRIPTIONS or overview.message):
        resume_hint = f"run the same command with name={shlex.quote(overview.name)}"
    suffix = "" if overview.status == "finished" else " so far"
    rows = {
        "Search": overview.directory,
        "Status": _STATUS_DESCRIPTIONS.get(overview.status, overview.status),
        "Updated": _format_time(overview.updated, "%Y-%m-%d %H:%M:%S"),
        "Stage": overview.stage,
        "Trials": trials,
        "Progress": ", ".join(f"{name} {fraction:.0%}" for name, fraction in overview.progress.items()),
        "Loss": _format_number(overview.val_loss, ".3f", suffix),
        "Word loss": _format_number(overview.word_loss, ".3f", suffix),
        "Tagger": _format_number(overview.tagger_accuracy, ".2%", " of the test words"),
        "Note": overview.message,
        "Resume": resume_hint,
    }
    return "\n".join(f"{label:<9}  {text}" for label, text in rows.items() if text)


def _format_number(value: float | None, specification: str, suffix: str = "") -> str:
    return "" if value is None else f"{value:{specification}}{suffix}"


def _format_time(iso_time: str | None, specification: str) -> str:
    return datetime.fromisoformat(iso_time).astimezone().strftime(specification) if iso_time else ""
