import json
import shutil
from dataclasses import replace

import pytest

from stichos.data_prep.errors import InputError
from stichos.search.layout import SearchLayout
from stichos.search.results.report import load_report_data, rebuild_report
from stichos.search.state.locking import lock_search_directory
from stichos.search.state.records import RunStatus
from stichos.search.state.search_directory import SearchDirectory
from tests.support.data import write_file
from tests.support.processes import run_stichos
from tests.support.searches import read_summary
from tests.support.state import STATE_FIXTURES


@pytest.fixture
def path(stored_search, tmp_path):
    return shutil.copytree(stored_search.directory, tmp_path / "first")


def open_directory(path):
    return SearchDirectory(SearchLayout(path))


def test_report_command_rebuilds_identical_page(stored_search, path):
    (path / "report.html").unlink()
    assert json.loads(run_stichos("report", ".", "--json", cwd=path).stdout) == {"report": str(path / "report.html")}
    assert (path / "report.html").read_bytes() == (stored_search.directory / "report.html").read_bytes()


def test_report_of_running_search_does_not_modify_it(path, tmp_path):
    journal, state = open_directory(path).journal, json.loads((path / "state.json").read_bytes())
    for name in journal.records.keys() - {"search", "trial-001"}:
        journal.delete_record_file(name)
    for name in ("search", "trial-001"):
        journal.save_record(replace(journal.records[name], status=RunStatus.RUNNING))
    write_file(path / "state.json", json.dumps(state | {"is_complete": False, "exports": {}}))
    (path / "summary.json").unlink()
    with lock_search_directory(tmp_path, "first"):
        modification_times = {file: file.stat().st_mtime_ns for file in path.rglob("*")}
        html = rebuild_report(path, tmp_path / "now.html").read_text()
        assert {file: file.stat().st_mtime_ns for file in path.rglob("*")} == modification_times
    for expected in ("Still running", "Best so far", "Not trained yet", 'id="curves"', "unigram loss"):
        assert expected in html


def test_best_trial_is_source_of_exported_model(path):
    """After an extension, the trial with the lowest loss can have a worse final training."""
    journal, best = open_directory(path).journal, read_summary(path)["best"]
    trial, final = journal.records[best["trial"]], journal.records["final"]
    journal.save_record(replace(trial, name="trial-009", best_score=trial.best_score - 0.01))
    journal.save_record(replace(final, name="final-2", source="trial-009", best_score=final.best_score + 0.1))
    data = load_report_data(open_directory(path))
    assert (data.best_trial.name, data.final.name, data.loss) == (best["trial"], "final", best["val_loss"])


def test_open_runs_of_failed_search_are_shown_as_interrupted(path):
    directory = open_directory(path)
    directory.state.is_complete = False
    for name, status in (("search", "failed"), ("trial-001", "running"), ("final", "running")):
        directory.journal.save_record(replace(directory.journal.records[name], status=RunStatus(status)))
    data = load_report_data(directory)
    assert (data.outcome, data.trials[0].outcome, data.final.outcome) == ("failed", "interrupted", "interrupted")


def test_report_loads_format_1_search(path):
    shutil.rmtree(path / "journal")
    (path / "corpus.json").unlink()
    state = json.loads(shutil.copy(STATE_FIXTURES / "state-0.3.json", path / "state.json").read_bytes())
    data = load_report_data(open_directory(path))
    assert (data.outcome, data.loss) == ("finished", state["stages"]["final"]["best"]["best"])
    assert data.unigram_loss == read_summary(path)["unigram_loss"]
    assert "Scores by tag" in rebuild_report(path, None).read_text()


def test_report_overwrites_only_another_report(path, tmp_path):
    for user_file in (write_file(tmp_path / "thesis.html", "<title>Mine</title>"), path / "state.json"):
        content = user_file.read_bytes()
        with pytest.raises(InputError, match=r"--output: .* did not write it"):
            rebuild_report(path, user_file)
        assert user_file.read_bytes() == content
    old_report = write_file(tmp_path / "report.html", (path / "report.html").read_text() + "outdated")
    assert not rebuild_report(path, old_report).read_text().endswith("outdated")


def test_report_rejects_invalid_directory(path, tmp_path):
    cases = (tmp_path, "such as .*first"), (tmp_path / "no", "not a search"), (path / "state.json", "not a search")
    for invalid_path, message in cases:
        with pytest.raises(InputError, match=message):
            rebuild_report(invalid_path, None)
    write_file(path / "journal" / "final.json", "{")
    with pytest.raises(InputError, match="damaged"):
        rebuild_report(path, None)
