"""Runs a local Ray head for `ray job submit`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from stichos.cluster.environment import create_head_environment

_RAY_COMMAND = [sys.executable, "-m", "ray.scripts.scripts"]
_HEAD_NODE_ID = "f" * 51 + "0" * 5
# A head on loopback can add nodes only on its own machine. Ray's fake multi-node provider requires these variables.
_LOCAL_AUTOSCALING_VARIABLES = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": _HEAD_NODE_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_NODE_ID,
}


def run_head(ray_start_options: list[str]) -> int:
    """Serve on loopback until interrupted, and return Ray's exit status. Jobs run in the working directory."""
    subprocess.run([*_RAY_COMMAND, "get-auth-token", "--generate"], stdout=subprocess.DEVNULL, check=True)
    defaults = {
        # `ray job submit` reads the token from this path.
        "RAY_AUTH_TOKEN_PATH": str(Path.home() / ".ray" / "auth_token"),
        # Otherwise Ctrl-C waits 30 s for an actor that Ray Train leaks.
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        # A job's driver inherits a worker's niceness, so any busy process would starve it.
        "RAY_worker_niceness": "0",
    }
    if any(option.startswith("--autoscaling-config") for option in ray_start_options):
        defaults |= _LOCAL_AUTOSCALING_VARIABLES
    # A job's `python` must resolve to this interpreter, even if its virtual environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    with create_head_environment() as head_variables:
        command = [*_RAY_COMMAND, "start", "--head", "--block", *ray_start_options]
        return _wait_for_exit(subprocess.Popen(command, env={**defaults, **os.environ, "PATH": path, **head_variables}))


def _wait_for_exit(head: subprocess.Popen[bytes]) -> int:
    descendants: list[psutil.Process] = []

    def terminate_head(signal_number: int, frame: object) -> None:
        with suppress(psutil.NoSuchProcess):
            descendants.extend(psutil.Process(head.pid).children(recursive=True))
        head.terminate()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, terminate_head)
    exit_status = head.wait()
    for process in descendants:  # Ray does not stop the autoscaler's nodes.
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return exit_status
