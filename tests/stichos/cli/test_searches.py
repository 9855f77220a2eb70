import json
import shutil
import sys
from importlib.metadata import version

from tests.support.data import write_file
from tests.support.processes import ROOT, run_command
from tests.support.searches import read_summary


def test_version_is_printed(run_cli):
    assert run_cli("--version").stdout == f"stichos {version('stichos')}\n"


def test_list_prints_scores_without_slow_imports(stored_search):
    summary = read_summary(stored_search.directory)
    arguments = ["-X", "importtime", "-m", "stichos", "list", "--output", stored_search.output]
    result = run_command(sys.executable, *arguments, cwd=ROOT)
    row = next(line.split() for line in result.stdout.splitlines() if line.startswith("first "))
    assert (row[1], row[4], row[5]) == ("finished", "8", f"{summary['best']['val_loss']:.3f}")
    assert row[7] == f"{summary['tagger']['accuracy']:.2%}"
    assert not {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()} & {"torch", "ray", "mlflow"}


def test_status_gives_resume_command_only_if_work_remains(run_cli, stored_search, tmp_path):
    directory = shutil.copytree(stored_search.directory, tmp_path / "first")
    summary, state = read_summary(directory), json.loads((directory / "state.json").read_bytes())
    summary["best"]["word_loss"] = 4.5
    write_file(directory / "summary.json", json.dumps(summary))
    status = json.loads(run_cli("status", directory, "--json").stdout)
    assert (status["status"], status["word_loss"], status["resume_command"]) == ("finished", 4.5, None)
    assert json.loads(run_cli("list", "--output", tmp_path, "--json").stdout) == [status]

    write_file(directory / "state.json", json.dumps(state | {"is_complete": False}))
    text = run_cli("status", directory).stdout
    assert "MLflow export is incomplete" in text and f"stichos search {directory}/config.yaml name=first" in text


def test_missing_directories_are_rejected_and_not_created(run_cli, get_cli_error, tmp_path):
    assert "is not a directory" in get_cli_error("list", "--output", tmp_path / "runs")
    assert "is not a search directory" in get_cli_error("status", tmp_path / "runs")
    assert run_cli("list", "--output", tmp_path, "--json").stdout == "[]\n"
    assert not list(tmp_path.iterdir())
