"""The number formats and the Jinja environment of the report and the model cards."""

from datetime import UTC, datetime
from typing import Any

import jinja2

from stichos.dashboards.intervals import Interval, compute_accuracy_interval
from stichos.dashboards.tagger_notes import describe_failure, describe_overlap, describe_raw_score


def format_duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.2g} s" if seconds >= 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.2g} min" if seconds < 99.5 * 60 else f"{seconds / 3600:,.1f} h"


def format_count(count: float) -> str:
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit * 0.9995:
            return f"{count / unit:.3g}{suffix}"
    return f"{count:.0f}"


def format_setting(value: object) -> str:
    """Format `value` as a YAML scalar, with three significant digits for a float."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def format_estimate(value: float, interval: Interval | None) -> str:
    return f"{value:.2f} ± {(interval[1] - interval[0]) / 2:.2f}" if interval else f"{value:.2f}"


def format_accuracy_interval(scores: dict[str, Any]) -> str:
    return "{:.2%} to {:.2%}".format(*compute_accuracy_interval(scores["accuracy"], scores["words"]))


def create_template_environment(autoescape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stichos.dashboards"),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "accuracy_interval": format_accuracy_interval,
        "estimate": format_estimate,
        "duration": format_duration,
        "failure": describe_failure,
        "overlap": describe_overlap,
        "raw_score": describe_raw_score,
        "rounded": format_count,
        "setting": format_setting,
        "thousands": "{:,}".format,
        "percent": lambda fraction, digits=2: f"{fraction:.{digits}%}",
        "fixed": lambda number, digits=2: f"{number:.{digits}f}",
        "time": lambda timestamp: datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M UTC"),
    }
    return environment
