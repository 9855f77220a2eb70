"""The MLflow UI in a browser, on a real search."""

import re
import shutil
import socket
from dataclasses import replace

import pytest

from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage
from stichos.search.tracking.exporter import MlflowExporter
from stichos.search.tracking.store import MlflowStore
from tests.support.processes import (
    BIN,
    find_free_port,
    list_listening_hosts,
    list_process_tree,
    list_surviving_processes,
    make_user_environment,
    run_in_background,
    run_stichos,
    wait_until,
)
from tests.support.searches import read_summary, read_trials


@pytest.fixture
def server(stored_search, tmp_path):
    """Serves the stored search, and a copy of its runs as a search named `second`."""
    shutil.copy(stored_search.output / "mlflow.db", tmp_path)
    journal = Journal(stored_search.directory / "journal")
    journal.load_records()
    search = journal.records[Stage.SEARCH]
    journal.records[Stage.SEARCH] = replace(
        search, tags=search.tags | {"search": "second"}, params=search.params | {"seed": 1}
    )
    records = [replace(record, files={}) for record in journal.records.values()]
    MlflowExporter(MlflowStore(tmp_path), "second").export_records(*records)
    port = find_free_port()
    command = [BIN / "stichos", "ui", "--output", tmp_path, "--port", port]
    with run_in_background(*command, log=tmp_path / "log", env=make_user_environment(tmp_path / "home")) as process:
        wait_until(lambda: list_listening_hosts(process))
        assert list_listening_hosts(process) == {"127.0.0.1"}
        processes = list_process_tree(process)
        assert len(processes) == 2  # MLflow's launcher and one server, without job runners.
        yield f"http://127.0.0.1:{port}"
        process.terminate()
        assert list_surviving_processes(processes) == []


def compare_runs(page, names):
    """Select the runs in `names`, click Compare, and return the plot's axis titles."""
    for name in names:
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
        row.get_by_role("checkbox", name="row selection").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_text(f"Comparing {len(names)} Runs").wait_for()
    page.locator(".axis-title").first.wait_for()
    return page.locator(".axis-title").all_text_contents()


def read_curve_endpoints(chart):
    chart.locator(".scatterlayer .trace").first.wait_for(state="attached")
    endpoints = chart.evaluate(
        "plot => plot.data.filter(line => line.x?.length).map(line => [line.name, line.x.at(-1)])"
    )
    return {(re.search(r"trial-\d+ \(\w+\)", name)[0], tokens) for name, tokens in endpoints}


def test_ui_compares_trials_and_searches(stored_search, server, page, tmp_path):
    summary = read_summary(stored_search.directory)
    trials = sorted(read_trials(stored_search.directory), key=lambda trial: trial["val_loss"])
    names = [f"{trial['trial']} (first)" for trial in trials]
    page.goto(summary["mlflow"]["comparison"].replace("http://127.0.0.1:5000", server))
    parallel, curves = (page.get_by_test_id("experiment-view-compare-runs-card").nth(index) for index in (0, 1))
    parallel.locator(".dimension").first.wait_for()
    assert parallel.locator(".dimension").count() == len(summary["searched"]) + 1
    expected_endpoints = {(name, trial["tokens"]) for name, trial in zip(names, trials, strict=True)}
    assert read_curve_endpoints(curves.locator(".js-plotly-plot")) == expected_endpoints
    links = page.get_by_role("row").get_by_role("link").all()
    assert [link.text_content() for link in sorted(links, key=lambda link: link.bounding_box()["y"])] == names

    *settings, metric = compare_runs(page, names)
    assert metric == "best_val_loss" and len(settings) == 3 and set(settings) <= set(summary["searched"])
    page.get_by_role("link", name="val_loss", exact=True).click()
    assert read_curve_endpoints(page.locator(".js-plotly-plot")) == expected_endpoints

    page.evaluate("localStorage.clear()")
    page.goto("about:blank")
    page.goto(re.search(r"open (\S+)", (tmp_path / "log").read_text())[1])
    expected_scores = {"best_val_loss": summary["best"]["val_loss"], "test_accuracy": summary["tagger"]["accuracy"]}
    for metric, score in expected_scores.items():
        cells = page.locator(f"[role=gridcell][col-id*='{metric}']")
        cells.nth(1).wait_for()
        assert list(map(float, cells.all_text_contents())) == pytest.approx([score, score], abs=0.01)
    assert compare_runs(page, ["first", "second"]) == ["seed", "best_val_loss"]


def test_ui_rejects_missing_store_without_creating_one(tmp_path):
    result = run_stichos("ui", "--port", find_free_port(), cwd=tmp_path)
    assert result.returncode == 2
    assert "Run a search first" in result.stderr
    assert not list(tmp_path.iterdir())


def test_ui_reports_port_in_use(tmp_path):
    (tmp_path / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_stichos("ui", "--output", tmp_path, "--port", port := listener.getsockname()[1])
    assert result.returncode == 2 and "--port" in result.stderr and str(port) in result.stderr
