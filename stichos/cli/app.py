"""Registers every command under its public name, in the order of `stichos --help`."""

from typing import Annotated

import typer

from stichos.cli import dashboards, philology, searches, tagging, text
from stichos.cluster.head import run_head
from stichos.search.cli import (
    create_app,
    run_app,
    run_plan_command,
    run_prepare_command,
    run_search_command,
    run_train_command,
)


def run_head_command(context: typer.Context) -> None:
    """Run a Ray head for `ray job submit`, on loopback, until Ctrl-C. Other options are passed to `ray start`."""
    raise typer.Exit(run_head(context.args))


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"stichos {version('stichos')}")
        except PackageNotFoundError:
            print("stichos (a checkout that is not installed)")
        raise typer.Exit


def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


app = create_app("Search for the best RoBERTa for a small corpus; then tag, fill gaps and compare readings with it.")
app.callback()(declare_global_options)
app.command("search")(run_search_command)
app.command("train")(run_train_command)
app.command("plan")(run_plan_command)
app.command("prepare")(run_prepare_command)
app.command("text")(text.run_text_command)
app.command("finetune")(tagging.run_finetune_command)
app.command("tag")(tagging.run_tag_command)
app.command("evaluate")(tagging.run_evaluate_command)
app.command("fill")(philology.run_fill_command)
app.command("compare")(philology.run_compare_command)
app.command("score")(philology.run_score_command)
app.command("author")(philology.run_author_command)
app.command("cloze")(philology.run_cloze_command)
app.command("list")(searches.run_list_command)
app.command("status")(searches.run_status_command)
app.command("report")(dashboards.run_report_command)
app.command("ui")(dashboards.run_ui_command)
app.command("head", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run_head_command)


def main() -> None:
    run_app(app)
