import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stichos
from stichos import searches
from stichos.search.config.parsing import parse_overrides
from tests.support.searches import read_summary, read_trials

# Replaces the search. A second SIGINT would abort its cleanup.
INTERRUPTIBLE_SCRIPT = """
import os, sys, time
from stichos.cli.child_process import start_parent_monitor
sys.stdin.buffer.readline()
start_parent_monitor()
try:
    print(os.getpid(), file=sys.stderr, flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.8)
    print("cleaned up", file=sys.stderr)
    sys.exit(130)
"""


def test_run_search_returns_finished_search_from_a_thread(stored_search, toy, tmp_path, capsys):
    directory = shutil.copytree(stored_search.directory, tmp_path / "first")
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(stichos.run_search, toy.config, {"search.trials": 8}, name="first", output=tmp_path)
    result = future.result()
    assert "has already finished" in capsys.readouterr().err
    assert result == stichos.load_search(directory)
    assert (result.status, result.report_file) == ("finished", directory / "report.html")
    assert (result.summary, result.trials) == (read_summary(directory), read_trials(directory))
    assert next(result.load_tagger().tag("ὁ λόγος."))[0].upos == "DET"
    assert result.load_language_model().language == "grc"


def test_load_search_reads_unfinished_search_from_journal(stored_search, tmp_path):
    ignored = shutil.ignore_patterns("summary.json", "trials.parquet", "tagger")
    result = stichos.load_search(shutil.copytree(stored_search.directory, tmp_path / "first", ignore=ignored))
    assert (result.status, result.summary, result.tagger_directory) == ("stopped", None, None)
    expected_rows = read_trials(stored_search.directory)
    assert [row["val_loss"] for row in result.trials] == [row["val_loss"] for row in expected_rows]
    with pytest.raises(stichos.InputError, match="has no tagger, and its status is stopped"):
        result.load_tagger()


def test_python_values_become_overrides():
    corpus = (Path(name) for name in ("a, b", "λόγοι: 𐌰"))
    mapping = {"data.corpus": corpus, "data.treebank": None, "search.space": {"batch_size": {"choice": [8, 16]}}}
    keywords = {"data": {"lowercase": True}, "output": Path("[old] runs"), "seed": 3}
    source, *overrides = searches._format_arguments([Path("my.yaml"), "name=a", mapping], keywords)
    assert source == "my.yaml"
    assert parse_overrides(overrides) == {
        "name": "a",
        "data": {"corpus": ["a, b", "λόγοι: 𐌰"], "treebank": None, "lowercase": "true"},
        "search": {"space": {"batch_size": {"choice": ["8", "16"]}}},
        "output": "./[old] runs",
        "seed": "3",
    }


def test_invalid_input_raises_input_error(tmp_path, capsys):
    with pytest.raises(stichos.InputError, match=r"^unknown key sede\. Did you mean seed\?$"):
        stichos.run_search(sede=1, output=tmp_path)
    with pytest.raises(stichos.InputError, match="the argument 3 is not a string"):
        stichos.run_search(3)
    assert capsys.readouterr().err == ""


def test_crash_raises_runtime_error_with_log(monkeypatch):
    monkeypatch.setattr(searches, "_CHILD_ARGUMENTS", ("-c", "1 / 0"))
    with pytest.raises(RuntimeError, match=r"(?s)exited with status 1.*ZeroDivisionError"):
        stichos.run_search()


@pytest.mark.parametrize("is_child_signaled", [False, True])
def test_interrupt_reaches_search_once_and_waits_for_cleanup(monkeypatch, is_child_signaled):
    lines = []

    class InterruptingStream:
        def write(self, text):
            lines.append(text)
            if text.isdigit():
                if is_child_signaled:  # A terminal signals the whole process group.
                    os.kill(int(text), signal.SIGINT)
                raise KeyboardInterrupt

        def flush(self):
            pass

    monkeypatch.setattr(searches, "_CHILD_ARGUMENTS", ("-c", INTERRUPTIBLE_SCRIPT))
    monkeypatch.setattr(sys, "stderr", InterruptingStream())
    with pytest.raises(KeyboardInterrupt):
        stichos.run_search()
    assert lines[1:] == ["cleaned up", "\n"]
