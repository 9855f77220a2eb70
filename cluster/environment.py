"""Environment variables that disable Ray's and MLflow's outbound requests. This module imports neither library."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_USER_HOME_VARIABLE = "STICHOS_USER_HOME"

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    # `ray start` posts one report even with usage statistics disabled. Port 9 is the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
LOOPBACK_ONLY = {
    # Despite its name, this makes Ray use 127.0.0.1 as the node's address on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
}


def has_cluster_address() -> bool:
    """Whether RAY_ADDRESS names an existing cluster. `ray job submit` sets it."""
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def disable_telemetry() -> None:
    """Call before importing Ray or MLflow, which read these variables once. A local run also binds to loopback."""
    os.environ.update(NO_TELEMETRY)
    if not has_cluster_address():
        os.environ.update(LOOPBACK_ONLY)
    restore_home()


def restore_home() -> None:
    """Reset HOME in a job or worker: it inherits the head's, but needs the user's credentials and caches."""
    if _USER_HOME_VARIABLE in os.environ:
        os.environ["HOME"] = os.environ.pop(_USER_HOME_VARIABLE)


@contextmanager
def create_head_environment() -> Iterator[dict[str, str]]:
    """Yield the environment variables for a local head's processes.

    A head probes the cloud metadata addresses unless ~/ray_bootstrap_config.yaml exists, so HOME is a temporary
    directory that contains this file.
    """
    with tempfile.TemporaryDirectory(prefix="stichos-home-") as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {**NO_TELEMETRY, **LOOPBACK_ONLY, "HOME": home, _USER_HOME_VARIABLE: str(Path.home())}


@contextmanager
def override_environment(variables: dict[str, str]) -> Iterator[None]:
    original = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)
