"""Serves the MLflow UI on loopback."""

import os
import socket
import time
from contextlib import suppress

from stichos.dashboards.mlflow.saved_view import (
    EXPERIMENT_NAME,
    build_overview_tag,
    build_overview_url,
    build_runs_url,
    get_local_url,
)


def prepare_landing_page(tracking_uri: str, port: int) -> str:
    """Save the view of all searches, and return its URL. A read-only store gets the default columns."""
    from mlflow import MlflowClient

    url = server = get_local_url(port)
    with suppress(Exception):  # The server reports errors in the store.
        client = MlflowClient(tracking_uri)
        if experiment := client.get_experiment_by_name(EXPERIMENT_NAME):
            url = build_runs_url(server, experiment.experiment_id)
            key, value = build_overview_tag(time.time())
            if key not in experiment.tags:  # The user may have edited the view.
                client.set_experiment_tag(experiment.experiment_id, key, value)
            url = build_overview_url(server, experiment.experiment_id)
    return url


def is_port_available(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def run_server(tracking_uri: str, port: int) -> None:
    os.environ |= {
        # Not a command-line argument, because other users can read those and the URI may contain a password.
        "MLFLOW_BACKEND_STORE_URI": tracking_uri,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        # Job runners and additional workers use gigabytes of memory, and a single user needs neither.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    from mlflow import cli

    cli.server(["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--no-access-log"])
