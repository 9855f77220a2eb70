"""A real Ray head, started as the README describes."""

import json
import shutil
import tempfile
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.processes import (
    BIN,
    ROOT,
    find_free_port,
    make_user_environment,
    run_command,
    run_in_background,
    wait_until,
)


@contextmanager
def start_head(directory, *options, port=None):
    checkout = directory / "checkout"
    for name in ("cluster", "dashboards", "data_prep", "search", "stichos", "trainables"):
        shutil.copytree(ROOT / name, checkout / name, symlinks=True)
    environment, log, dashboard_port = make_user_environment(directory / "home"), directory / "log", find_free_port()
    # Under pytest's temporary directories, Ray's socket paths would exceed the length limit.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_directory:
        options += "--port", port or find_free_port(), "--dashboard-port", dashboard_port, "--temp-dir", ray_directory
        options += "--dashboard-agent-listen-port", find_free_port()
        with run_in_background(BIN / "stichos", "head", *options, log=log, cwd=checkout, env=environment) as process:
            wait_until(lambda: "--block" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            address = f"http://127.0.0.1:{dashboard_port}"
            yield SimpleNamespace(
                process=process,
                address=address,
                checkout=checkout,
                home=directory / "home",
                # `ray job submit` buffers its output in a pipe.
                environment=environment | {"RAY_API_SERVER_ADDRESS": address, "PYTHONUNBUFFERED": "1"},
            )


def submit_job(head, *arguments, cwd):
    return run_command(BIN / "ray", "job", "submit", *arguments, cwd=cwd, env=head.environment)


def list_ray_resources(head, kind):
    """Return the rows of `ray list KIND`."""
    token = (head.home / ".ray" / "auth_token").read_text().strip()
    request = urllib.request.Request(f"{head.address}/api/v0/{kind}", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["data"]["result"]["result"]
