"""The commands that take a search's config, and the options, logging and error handling that all commands share."""

import gc
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from stichos.cluster.environment import disable_telemetry
from stichos.data_prep.errors import InputError
from stichos.search.stdout import flush_stdout, open_stdout

ConfigArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET | FILE.yaml] [KEY=VALUE]...",
        help="A preset (demo by default) or a config file, then overrides such as search.trials=20.",
        show_default=False,
    ),
]
DeviceOption = Annotated[str, typer.Option(help="cpu, cuda, cuda:N, or auto for a GPU if torch can use one.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def run_search_command(arguments: ConfigArguments = None, as_json: JsonFlag = False) -> None:
    """Search for the best language model, train it further, and fine-tune a tagger from it."""
    _run_pipeline(arguments, as_json, is_search=True)


def run_train_command(arguments: ConfigArguments = None, as_json: JsonFlag = False) -> None:
    """Train one fixed config without a search, and fine-tune a tagger from it."""
    _run_pipeline(arguments, as_json, is_search=False)


def run_plan_command(arguments: ConfigArguments = None, as_json: JsonFlag = False) -> None:
    """Time this hardware, and print what a search with these arguments would do and cost."""
    from stichos.search.config.loader import load_config

    config = load_config(arguments or [])

    from stichos.search.results.preview import format_preview
    from stichos.search.stages.preview import preview_search

    preview = preview_search(config)
    print(format_json(preview) if as_json else format_preview(preview))


def _run_pipeline(arguments: list[str] | None, as_json: bool, is_search: bool) -> None:
    from stichos.search.config.loader import load_config

    config = load_config(arguments or [], is_search)

    from stichos.search.pipeline import run_search
    from stichos.search.results.console import format_summary

    summary = run_search(config)
    print(format_json(summary) if as_json else format_summary(summary))


def run_prepare_command(arguments: ConfigArguments = None, as_json: JsonFlag = False) -> None:
    """Run only the data stage of a search, and print the corpus statistics."""
    from stichos.search.config.loader import load_config

    config = load_config(arguments or [])

    from stichos.data_prep.dataset.statistics import format_statistics
    from stichos.search.stages.data import run_standalone_data_stage

    statistics, locations = run_standalone_data_stage(config)
    text = f"{format_statistics(statistics)}\n\nStored in {locations['folder']}"
    print(format_json(statistics.to_dict() | locations) if as_json else text)


def format_json(result: object) -> str:
    return json.dumps(result, ensure_ascii=False, indent=2)


def stream_json_array(items: Iterable[object]) -> Iterator[str]:
    """Yield a JSON array with one item per line, without holding `items` in memory."""
    prefix = "["
    for item in items:
        yield f"{prefix}\n{json.dumps(item, ensure_ascii=False)}"
        prefix = ","
    yield "[]\n" if prefix == "[" else "\n]\n"


def create_app(help: str | None = None) -> typer.Typer:
    return typer.Typer(help=help, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for every record, because rich's live table replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def run_app(app: typer.Typer) -> None:
    """Run `app`. An InputError prints one message and exits with status 2."""
    disable_telemetry()
    sys.stdout = open_stdout()
    logger = logging.getLogger("stichos")
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        try:
            app()
        finally:
            flush_stdout()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # The collection at exit would spend over a second on torch's and MLflow's modules.
