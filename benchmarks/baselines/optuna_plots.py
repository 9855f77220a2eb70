"""The report baseline: Optuna's plots of a search. The whole process is timed, so it does not import Stichos."""

import sys
from pathlib import Path

import optuna
import pyarrow.parquet as pq
import yaml
from optuna import visualization

# Unlike Stichos's report, these include no learning curves, tables or error analysis.
PLOT_NAMES = ("optimization_history", "parallel_coordinate", "slice", "param_importances")


def write_optuna_plots(search_directory: Path, output_file: Path) -> None:
    space = yaml.safe_load((search_directory / "config.yaml").read_bytes())["search"]["space"]
    rows = [row for row in pq.read_table(search_directory / "trials.parquet").to_pylist() if row["val_loss"]]
    ranges: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.FloatDistribution(min(row[name] for row in rows), max(row[name] for row in rows))
        for name in space
    }
    study = optuna.create_study()
    study.add_trials(
        optuna.create_trial(params={name: row[name] for name in space}, distributions=ranges, value=row["val_loss"])
        for row in rows
    )
    figures = [getattr(visualization, f"plot_{name}")(study) for name in PLOT_NAMES]
    html = "".join(figure.to_html(include_plotlyjs=figure is figures[0]) for figure in figures)
    output_file.write_text(html, encoding="utf-8")


if __name__ == "__main__":
    write_optuna_plots(*map(Path, sys.argv[1:]))
