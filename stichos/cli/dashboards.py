"""The `report` and `ui` commands."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from stichos.dashboards.mlflow.saved_view import DEFAULT_PORT
from stichos.dashboards.mlflow.server import is_port_available, prepare_landing_page, run_server
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import parse_location, resolve_location
from stichos.search.cli import JsonFlag, format_json
from stichos.search.state.tracking_uri import get_default_database, get_tracking_uri, is_server_uri, redact_credentials


def run_report_command(
    run_dir: Annotated[
        str, typer.Argument(metavar="RUN_DIR", help="A search directory: finished, running or stopped.")
    ],
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Default: RUN_DIR/report.html.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rebuild a search's report, and print its path."""
    from stichos.search.results.report import rebuild_report
    from stichos.search.tracking.relocation import relocate_default_store

    search_directory = resolve_location(parse_location(run_dir))
    report_path = rebuild_report(search_directory, parse_location(output) if output else None)
    relocate_default_store(search_directory.parent)
    print(format_json({"report": str(report_path)}) if as_json else report_path)


def run_ui_command(
    output: Annotated[str, typer.Option(metavar="DIR", help="The searches' output directory or bucket.")] = "runs",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = DEFAULT_PORT,
) -> None:
    """Serve the MLflow UI on loopback, until Ctrl-C."""
    location = parse_location(output)
    tracking_uri = get_tracking_uri(resolve_location(location))
    if is_server_uri(tracking_uri):
        print(f"MLFLOW_TRACKING_URI names a server. Open {redact_credentials(tracking_uri)}")
        return
    if not is_port_available(port):
        raise InputError(f"cannot bind 127.0.0.1:{port}. Use the running `stichos ui`, if any, or pass another --port.")
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        if not isinstance(location, Path):
            from stichos.search.tracking.bucket_import import import_bucket_searches

            tracking_uri = import_bucket_searches(location)
        elif not (database := get_default_database(location)).exists():
            raise InputError(f"{database} does not exist. Run a search first, or pass another --output.")
    from stichos.search.tracking.relocation import relocate_default_store

    relocate_default_store(location)
    logging.getLogger("stichos").info("In a few seconds, open %s", prepare_landing_page(tracking_uri, port))
    run_server(tracking_uri, port)
