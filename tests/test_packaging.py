"""The wheel installs one import name."""

import shutil
import sys
import zipfile

import pytest

from tests.support.data import write_file
from tests.support.processes import ROOT, run_command

LINKED_DIRECTORIES = ("cluster", "dashboards", "data_prep", "search", "trainables")


@pytest.mark.integration
def test_wheel_contains_all_code_under_stichos_only(tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("stichos", *LINKED_DIRECTORIES):
        shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    script = "import sys; from setuptools.build_meta import build_wheel; build_wheel(sys.argv[1])"
    result = run_command(sys.executable, "-c", script, tmp_path, cwd=checkout)
    assert result.returncode == 0, result.stderr
    names = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in names} == {"stichos"}
    for directory in LINKED_DIRECTORIES:
        files = (checkout / directory).rglob("*.py" if directory == "cluster" else "*.*")
        assert {f"stichos/{file.relative_to(checkout)}" for file in files} <= names


def test_user_modules_do_not_shadow_the_package(tmp_path):
    for name in LINKED_DIRECTORIES:
        write_file(tmp_path / f"{name}.py", "raise SystemExit('shadowed')")
    result = run_command(sys.executable, write_file(tmp_path / "script.py", "from stichos import InputError, Tagger"))
    assert result.returncode == 0, result.stderr
