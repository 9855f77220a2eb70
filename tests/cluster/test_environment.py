"""These tests check settings only, so a failure here sends no request."""

import os
import sys
from pathlib import Path

import pytest

from stichos.cluster import session
from stichos.cluster.environment import create_head_environment, disable_telemetry
from tests.support.processes import make_user_environment, run_command


def test_ray_and_mlflow_read_telemetry_as_disabled(tmp_path):
    script = """
from stichos.cluster.environment import disable_telemetry
disable_telemetry()
from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY
from ray._common.usage import usage_lib
from ray._private.ray_constants import ENABLE_RAY_CLUSTER
print(MLFLOW_DISABLE_TELEMETRY.get(), usage_lib.usage_stats_enabled(), ENABLE_RAY_CLUSTER)
print(usage_lib._usage_stats_report_url())
"""
    result = run_command(sys.executable, "-c", script, env=make_user_environment(tmp_path))
    assert result.stdout.split() == ["True", "False", "False", "http://127.0.0.1:9/"]


def test_local_head_has_bootstrap_config_that_disables_probes(monkeypatch):
    captured = {}

    def capture_settings(*arguments, **options):
        captured.update(os.environ, has_file=(Path.home() / "ray_bootstrap_config.yaml").is_file())

    monkeypatch.setattr(session.ray, "init", capture_settings)
    home = os.environ["HOME"]
    with session.open_ray_session([], {}):
        assert os.environ["HOME"] == home
    assert captured["has_file"]
    assert captured["HOME"] != home == captured["STICHOS_USER_HOME"]
    assert len(captured["RAY_AUTH_TOKEN"]) == 64


def test_disable_telemetry_restores_user_home_in_a_job(monkeypatch):
    home = os.environ["HOME"]
    with create_head_environment() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        disable_telemetry()
        assert os.environ["HOME"] == home


@pytest.mark.parametrize(("address", "expected"), [("", "0"), ("auto", None)])
def test_loopback_binding_applies_only_to_local_runs(monkeypatch, address, expected):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    disable_telemetry()
    assert os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == expected
