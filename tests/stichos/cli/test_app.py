import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.data import format_as_text, generate_sentences, write_file
from tests.support.processes import ROOT, run_command


def run_text_in_shell(file, redirection, **options):
    return run_command(
        "sh", "-c", f'"$0" -m stichos text "$1" {redirection}', sys.executable, file, cwd=ROOT, **options
    )


def test_help_lists_public_command_names(run_cli):
    lines = run_cli("--help").stdout.partition("Commands:\n")[2].splitlines()
    names = " ".join(line.split()[0] for line in lines)
    assert names == (
        "search train plan prepare text finetune tag evaluate fill compare score author cloze "
        "list status report ui head"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [(["-m", "stichos", "--help"], 0), (["-m", "stichos", "search", "sede=1"], 2), (["search/run.py", "sede=1"], 2)],
)
def test_help_and_config_errors_skip_slow_imports(arguments, expected_status):
    result = run_command(sys.executable, "-X", "importtime", *arguments, cwd=ROOT)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == expected_status
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "transformers"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full does not exist")
@pytest.mark.parametrize("line_count", [1, 5000])
def test_stdout_write_failure_prints_one_error(tmp_path, line_count):
    file = write_file(tmp_path / "a.txt", format_as_text(generate_sentences(line_count, 0)))
    result = run_text_in_shell(file, "> /dev/full")
    assert result.returncode == 2
    assert result.stderr == "error: cannot write to standard output: No space left on device. Redirect it elsewhere.\n"


def test_stdout_is_utf8_in_ascii_locale_and_ignores_broken_pipe(tmp_path):
    text = format_as_text(generate_sentences(5000, 0))
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = run_text_in_shell(write_file(tmp_path / "a.txt", text), "| head -n 1", env=environment)
    assert (result.stdout, result.stderr) == (text.splitlines(keepends=True)[0], "")


def test_inference_commands_validate_device(get_cli_error, tagger, mlm):
    for command in (["tag", "--model", tagger], ["fill", "--model", mlm, "ὁ [MASK]"]):
        assert "device is cuda:63, but torch" in get_cli_error(*command, "--device", "cuda:63", stdin="ὁ")


def test_prepare_prints_stores_and_logs_statistics(run_cli, toy, copy_empty_store, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    copy_empty_store(tmp_path / "runs")
    table = run_cli("prepare", toy.config).stdout
    cached = run_cli("prepare", toy.config, "--json")
    result = json.loads(cached.stdout)
    assert "found in" in cached.stderr
    assert table.splitlines()[1].split() == ["texts", *(f"{count:,}" for count in list(result["total"].values())[:5])]
    assert json.loads(Path(result["folder"], "corpus.json").read_bytes())["total"] == result["total"]
    client = MlflowClient(result["mlflow"]["tracking_uri"])
    run = client.get_run(result["mlflow"]["run_id"])
    assert (run.info.status, run.data.tags["stage"]) == ("FINISHED", "prepare")
    assert run.data.metrics["corpus/tokens"] == result["total"]["tokens"]
    assert table.startswith(Path(client.download_artifacts(run.info.run_id, "corpus.txt", tmp_path)).read_text())
