"""Joins the cluster at RAY_ADDRESS, or starts a private one."""

import ipaddress
import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray

from stichos.cluster.environment import create_head_environment, has_cluster_address, override_environment
from stichos.cluster.job import get_submitted_runtime_env

# Only job descriptions pass through the object store. Ray's default would reserve 30% of the memory.
_OBJECT_STORE_BYTES = 2**29
# Ray would prestart one worker per core, and a search uses few of them.
_NO_PRESTART = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@contextmanager
def open_ray_session(worker_packages: list[Path], worker_variables: dict[str, str]) -> Iterator[None]:
    """Connect, and let workers import the directories in `worker_packages`. `disable_telemetry` must have run first."""
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if has_cluster_address():
            ray.init(runtime_env=_build_runtime_env(worker_packages, worker_variables), **options)
        else:
            # An in-memory token, so that Ray writes none to the user's home directory.
            stack.enter_context(override_environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
            # Workers inherit these. A runtime environment would copy the packages, and recompile them.
            variables = stack.enter_context(create_head_environment()) | _NO_PRESTART | worker_variables
            import_paths = [*(str(package.parent) for package in worker_packages), os.environ.get("PYTHONPATH")]
            with override_environment(variables | {"PYTHONPATH": os.pathsep.join(filter(None, import_paths))}):
                ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **options)
        stack.callback(ray.shutdown)
        signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` replaces the handler.
        yield


def _build_runtime_env(worker_packages: list[Path], worker_variables: dict[str, str]) -> Any:
    # Ray rejects a field or variable that the submitted job has already set.
    submitted = get_submitted_runtime_env()
    variables = {name: value for name, value in worker_variables.items() if name not in submitted.get("env_vars", {})}
    modules = {} if "py_modules" in submitted else {"py_modules": list(map(str, worker_packages))}
    return {"env_vars": variables, **modules}


def is_on_loopback() -> bool:
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
