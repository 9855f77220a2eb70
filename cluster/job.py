"""Describes the Ray job that runs this process, without importing Ray."""

import json
import os
from pathlib import Path
from typing import Any


def get_submitted_runtime_env() -> dict[str, Any]:
    """Return the job's runtime environment, which is empty outside `ray job submit`."""
    return json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}


def has_uploaded_working_directory() -> bool:
    """With `--working-dir`, the working directory is a temporary copy that Ray deletes."""
    return bool(get_submitted_runtime_env().get("working_dir"))


def get_persistent_directory() -> Path:
    """Return the base directory of a relative `output`."""
    return Path.home() / "stichos" if has_uploaded_working_directory() else Path.cwd()
