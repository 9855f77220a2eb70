"""The report's Plotly figures. They are plain dicts, because Plotly's classes validate every point."""

import html
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from stichos.dashboards.formatting import format_count, format_setting
from stichos.dashboards.report.axes import Axis
from stichos.dashboards.report.data import Outcome, ReportData, Run, Setting

Figure = dict[str, Any]
Trace = dict[str, Any]
Points = Iterable[tuple[float, float]]

# Okabe and Ito's palette. Each category also has its own symbol.
_ORANGE, _BLUE, _GREEN, _GREY = "#D55E00", "#0072B2", "#009E73", "#8a9199"
_TEXT_COLOR, _GRID_COLOR = "#1d2329", "#e8ebee"
# In drawing order.
_CATEGORY_STYLES = {
    "pruned": (_GREY, "circle-open"),
    "failed": (_TEXT_COLOR, "x"),
    "unfinished": (_GREEN, "square-open"),
    "finished": (_BLUE, "circle"),
    "best": (_ORANGE, "diamond"),
}
_DENSE_TRIAL_COUNT = 60
_MAX_HIGHLIGHTED_TRIALS = 10


class ChartBuilder:
    def __init__(self, data: ReportData) -> None:
        self._data = data
        self._trials = [trial for trial in data.trials if trial.loss is not None]
        self._is_dense = len(self._trials) > _DENSE_TRIAL_COUNT
        losses = [trial.loss or 0 for trial in self._trials]
        # Losses are clipped, because one nearly diverged trial would flatten the other curves.
        self.max_loss = max(data.unigram_loss, min(losses)) + 1 if data.unigram_loss and losses else math.inf

    def build_figures(self) -> dict[str, Figure]:
        """Return the figures that have data, by HTML element id."""
        data, figures = self._data, {}
        if any(trial.curve for trial in self._trials):
            figures["curves"] = self._plot_trial_curves()
        if data.final and data.final.curve:
            figures["final"] = self._plot_final_curves(data.final)
        if len(data.scored_trials) > 1 and any(trial.stage_seconds for trial in data.scored_trials):
            figures["over-time"] = self._plot_frontier("best so far", "into the search", lambda run: run.stage_seconds)
            figures["compute"] = self._plot_frontier(
                "best for the cost", "of a trial's workers", lambda run: run.worker_seconds
            )
        if len(data.scored_trials) > 1 and all(trial.parameter_count for trial in data.scored_trials):
            figures["size"] = self._plot_model_sizes()
        if len(data.scored_trials) > 1 and data.settings:
            figures["parallel"] = self._plot_parallel_coordinates()
            figures |= {f"setting-{index}": self._plot_setting(setting) for index, setting in enumerate(data.settings)}
        return figures

    def _plot_trial_curves(self) -> Figure:
        traces = []
        for category, trials in self._group_by_category(self._trials):
            color, symbol = _CATEGORY_STYLES[category]
            is_thin = self._is_dense and category != "best"
            color = _add_alpha(color, (0.55 if category in ("pruned", "failed") else 1) * (0.4 if is_thin else 1))
            width = 3 if category == "best" else 0.8 if is_thin else 1.5
            trace = _build_line_trace(category, color, trials, partial(self._get_curve, metric="val_loss"), width=width)
            traces.append(trace | {"mode": "lines+markers", "marker": {"symbol": symbol, "size": 3 if is_thin else 6}})
        return self._build_curve_figure(traces, "validation loss")

    def _plot_final_curves(self, run: Run) -> Figure:
        traces = [
            _build_line_trace(name, color, [run], partial(self._get_curve, metric=metric), dash=dash, width=2)
            | {"mode": "lines+markers", "marker": {"size": 5}}
            for name, metric, color, dash in (
                ("training", "train_loss", _GREY, "dot"),
                ("validation", "val_loss", _ORANGE, "solid"),
            )
        ]
        trial = self._data.best_trial
        if trial and trial.predicted_loss and not trial.word_loss and run.outcome == Outcome.FINISHED:
            point = {"x": [run.tokens], "y": [round(trial.predicted_loss, 4)], "hoverinfo": "y+name"}
            marker = {"color": _BLUE, "symbol": "star", "size": 11}
            traces.append({"name": "predicted", "mode": "markers", "marker": marker} | point)
        return self._build_curve_figure(traces, "loss")

    def _plot_frontier(self, name: str, title: str, get_seconds: Callable[[Run], float]) -> Figure:
        """Plot loss against time, with a step line for the running minimum."""
        unit, unit_seconds = _choose_time_unit(max(map(get_seconds, self._trials)))
        trials = sorted(self._data.scored_trials, key=get_seconds)
        frontier = {
            "name": name,
            "mode": "lines",
            "x": [get_seconds(trial) / unit_seconds for trial in trials],
            "y": list(itertools.accumulate((self._get_score(trial) for trial in trials), min)),
            "hoverinfo": "skip",
            "line": {"shape": "hv", "color": _ORANGE, "width": 1.5},
        }
        traces = [frontier, *self._build_marker_traces(trials, lambda trial: get_seconds(trial) / unit_seconds)]
        return _build_figure(
            traces, _build_axis(f"{unit} {title}", rangemode="tozero"), _build_axis(self._data.score_name)
        )

    def _plot_model_sizes(self) -> Figure:
        traces = self._build_marker_traces(self._data.scored_trials, lambda trial: trial.parameter_count or 0)
        return _build_figure(traces, _build_axis("parameters", tickformat="~s"), _build_axis(self._data.score_name))

    def _plot_setting(self, setting: Setting) -> Figure:
        """Failed trials are drawn above the others, to show which values fail."""
        scored, failed = self._data.scored_trials, [trial for trial in self._data.trials if trial.has_failed]
        axis = Axis.from_setting(setting, scored + failed)
        axis = axis.add_jitter() if self._is_dense else axis
        positions = dict(zip((trial.name for trial in scored + failed), axis.positions, strict=True))
        min_loss, max_loss = self._get_score(scored[0]), self._get_score(scored[-1])
        traces = self._build_marker_traces(scored + failed, lambda trial: positions[trial.name])
        for trace in traces:
            if trace["name"] == "failed":
                trace["y"] = [max_loss + (max_loss - min_loss) / 8] * len(failed)
        ticks = {"tickvals": list(axis.ticks), "ticktext": list(map(_escape_label, axis.ticks.values()))}
        x_axis = _build_axis(axis.label, range=[-0.12, 1.12], **ticks)
        return _build_figure(traces, x_axis, _build_axis(self._data.score_name), showlegend=False)

    def _plot_parallel_coordinates(self) -> Figure:
        """Uses line traces, because Plotly's `parcoords` needs WebGL and has no hover labels."""
        trials = self._data.scored_trials
        axes = [Axis.from_setting(setting, trials) for setting in self._data.settings]
        axes.append(Axis.from_values(self._data.score_name, [self._get_score(trial) for trial in trials]))
        rows = {trial.name: [axis.positions[index] for axis in axes] for index, trial in enumerate(trials)}
        top_count = min(_MAX_HIGHLIGHTED_TRIALS, math.ceil(len(trials) / 3))
        groups = (
            ("the others", _add_alpha(_GREY, max(0.15, min(0.6, 20 / len(trials)))), trials[top_count:], 1),
            ("next best", _BLUE, trials[1:top_count], 1.5),
            ("best", _ORANGE, trials[:1], 3),
        )
        traces = [
            _build_line_trace(name, color, group, lambda trial: enumerate(rows[trial.name]), width=width)
            | {"hovertemplate": "%{text}<extra></extra>"}
            for name, color, group, width in groups
            if group
        ]
        style = {"showarrow": False, "xanchor": "right", "xshift": -3, "bgcolor": "rgba(255,255,255,0.85)"}
        labels = [
            style | {"x": index, "y": position, "text": _escape_label(text), "font": {"size": 11}}
            for index, axis in enumerate(axes)
            for position, text in axis.ticks.items()
        ]
        ticks = {"tickvals": list(range(len(axes))), "ticktext": [_escape_label(axis.label) for axis in axes]}
        x_axis = _build_axis("", range=[-0.4, len(axes) - 0.55], gridcolor=_TEXT_COLOR, **ticks)
        return _build_figure(traces, x_axis, {"visible": False, "range": [-0.06, 1.06]}, annotations=labels)

    def _group_by_category(self, trials: list[Run]) -> list[tuple[str, list[Run]]]:
        groups: dict[str, list[Run]] = {category: [] for category in _CATEGORY_STYLES}
        for trial in trials:
            category = trial.outcome if trial.is_conclusive else "unfinished"
            groups["best" if trial is self._data.best_trial else category].append(trial)
        return [(category, group) for category, group in groups.items() if group]

    def _build_marker_traces(self, runs: list[Run], get_x: Callable[[Run], float]) -> list[Trace]:
        return [
            {
                "name": category,
                "mode": "markers",
                "x": [round(get_x(trial), 4) for trial in trials],
                "y": [self._get_score(trial) for trial in trials],
                "text": list(map(self._format_hover_text, trials)),
                "hovertemplate": "%{text}<extra></extra>",
                "marker": {
                    "color": _CATEGORY_STYLES[category][0],
                    "symbol": _CATEGORY_STYLES[category][1],
                    "size": 12 if category == "best" else 4 if self._is_dense else 8,
                },
            }
            for category, trials in self._group_by_category(runs)
        ]

    def _get_curve(self, run: Run, metric: str) -> Points:
        return [(tokens, self._clip_loss(metrics[metric])) for tokens, metrics in run.curve if metric in metrics]

    def _get_score(self, trial: Run) -> float:
        return round(trial.score or 0, 4) if trial.word_loss else self._clip_loss(trial.score)

    def _clip_loss(self, loss: float | None) -> float:
        return round(min(loss or 0, self.max_loss), 4)

    def _format_hover_text(self, trial: Run) -> str:
        settings = (f"{label} {format_setting(trial.params.get(name))}" for name, label, _ in self._data.settings)
        result = trial.reason if trial.has_failed else f"{trial.loss:.3f}"
        lines = f"{trial.name}: {result} after {format_count(trial.tokens)} tokens", ", ".join(settings)
        return "<br>".join(map(_escape_label, lines))

    def _build_curve_figure(self, traces: list[Trace], y_title: str) -> Figure:
        """Plot `traces` against tokens, with a horizontal line at the unigram loss."""
        figure = _build_figure(traces, _build_axis("tokens seen", rangemode="tozero"), _build_axis(y_title))
        if loss := self._data.unigram_loss:
            label = {
                "text": f"unigram loss {loss:.2f}",
                "textposition": "start",
                "yanchor": "top",
                "font": {"size": 12},
            }
            shape = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": loss, "y1": loss, "label": label}
            figure["layout"]["yaxis"]["autorangeoptions"] = {"include": loss + 0.2}
            figure["layout"]["shapes"] = [shape | {"line": {"color": _TEXT_COLOR, "width": 1, "dash": "dash"}}]
        return figure


def _build_line_trace(
    name: str, color: str, runs: list[Run], get_points: Callable[[Run], Points], **line: Any
) -> Trace:
    """Join `runs` in one trace with gaps, because a browser needs many seconds to draw a thousand traces."""
    points = [(*point, _escape_label(run.name)) for run in runs for point in [*get_points(run), (None, None)]]
    x, y, text = map(list, zip(*points, strict=True))
    trace = {"name": name, "mode": "lines", "x": x, "y": y, "text": text, "line": {"color": color, **line}}
    return trace | {"hovertemplate": "%{text}: %{y:.3f} after %{x:.3s} tokens<extra></extra>"}


def _escape_label(text: str) -> str:
    """Plotly parses tags in labels, but does not decode the entities for quotes."""
    return html.escape(text, quote=False)


def _add_alpha(color: str, opacity: float) -> str:
    """Unlike a trace's `opacity`, an alpha channel accumulates where lines overlap."""
    return f"{color}{round(255 * opacity):02x}"


def _choose_time_unit(seconds: float) -> tuple[str, int]:
    return ("seconds", 1) if seconds < 180 else ("minutes", 60) if seconds < 3 * 3600 else ("hours", 3600)


def _build_axis(title: str, **options: Any) -> dict[str, Any]:
    defaults = {"gridcolor": _GRID_COLOR, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
    return defaults | {"title": {"text": _escape_label(title), "standoff": 8}} | options


def _build_figure(traces: list[Trace], x_axis: dict[str, Any], y_axis: dict[str, Any], **layout: Any) -> Figure:
    defaults = {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _TEXT_COLOR},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "reversed"},
        "hovermode": "closest",
    }
    return {"data": traces, "layout": defaults | {"xaxis": x_axis, "yaxis": y_axis} | layout}
