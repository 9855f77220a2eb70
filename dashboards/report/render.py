"""Renders the report as one self-contained HTML file."""

import math
from collections import Counter

from plotly.offline import get_plotlyjs

from stichos.dashboards.advice import advise_on_time, describe_ties
from stichos.dashboards.formatting import create_template_environment
from stichos.dashboards.report.analysis import compute_costs, compute_importance, get_min_trial_count
from stichos.dashboards.report.charts import ChartBuilder
from stichos.dashboards.report.data import ReportData

# The reports of all releases contain this string, so `stichos report` can tell which files it may overwrite.
REPORT_SIGNATURE = " · Stichos</title>"


def render_report(data: ReportData) -> str:
    charts = ChartBuilder(data)
    figures = charts.build_figures()
    losses = (metrics.get("val_loss", 0) for trial in data.trials for _, metrics in trial.curve)
    template = create_template_environment(autoescape=True).get_template("report.html")
    return template.render(
        report=data,
        ranked_trials=sorted(data.trials, key=lambda trial: (trial.has_failed, trial.score is None, trial.score or 0)),
        outcomes=Counter(trial.outcome for trial in data.trials),
        costs=compute_costs(data),
        importance=compute_importance(data.trials, data.settings),
        conclusive_count=sum(trial.is_conclusive for trial in data.trials),
        min_trial_count=get_min_trial_count(data.settings),
        figures=figures,
        max_loss=charts.max_loss if max(losses, default=0) > charts.max_loss else None,
        plotly=get_plotlyjs() if figures else "",
        exp=math.exp,
        advise_on_time=advise_on_time,
        describe_ties=describe_ties,
    )
