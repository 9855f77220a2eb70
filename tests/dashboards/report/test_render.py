import json
import random
from dataclasses import replace

import pytest

from stichos.dashboards.report.analysis import compute_costs, compute_importance
from stichos.dashboards.report.data import Evaluation, Outcome, ReportData, Run, Setting, Table
from stichos.dashboards.report.render import render_report
from stichos.search.layout import SearchLayout
from stichos.search.results.report import load_report_data
from stichos.search.state.search_directory import SearchDirectory
from tests.support.data import write_file
from tests.support.searches import read_summary, read_trials

SETTINGS = [Setting("rate", "rate", is_logarithmic=True), Setting("layers", "layers"), Setting("act", "act")]
MARKUP = '</script><img src=x onerror="throw 1"><a href="/">{{ 7 }}'


def generate_report_data(trial_count, get_loss=lambda params, rng: 4 + 100 * params["rate"] + rng.random() / 100):
    rng, trials = random.Random(0), []
    for number in range(1, trial_count + 1):
        params = {"rate": 10 ** rng.uniform(-4, -2), "layers": rng.randint(1, 12), "act": rng.choice(["a", None])}
        loss = get_loss(params, rng)
        curve = [Evaluation(500, {"val_loss": loss + 1}), Evaluation(1000, {"val_loss": loss})]
        trials.append(Run(f"trial-{number:03}", Outcome.FINISHED, params, None, loss, 1000, 1, 2, 2 * number, 1, curve))
    best = min(trials, key=lambda trial: trial.loss, default=None)
    return ReportData("it", Outcome.FINISHED, 0, "grc", SETTINGS, trials, best, loss=best and best.loss, unigram_loss=7)


@pytest.fixture
def open_report(page, tmp_path):
    def load_page(data):
        page.goto(write_file(tmp_path / "report.html", render_report(data)).as_uri())
        page.wait_for_selector("body[data-drawn]")
        assert page.locator(".chart").count() == page.locator(".chart.js-plotly-plot").count()
        assert not {"None", "nan", "inf"} & set(page.inner_text("main").split())
        return page

    return load_page


def read_column(page, number):
    return page.locator(f"#trials td:nth-child({number})").all_text_contents()


def test_report_matches_search_results(stored_search, page):
    summary, trials = read_summary(stored_search.directory), read_trials(stored_search.directory)
    page.goto((stored_search.directory / "report.html").as_uri())
    page.wait_for_selector("body[data-drawn]")
    assert summary["best"]["trial"] in page.inner_text("#winner-card")
    for loss in (summary["best"]["val_loss"], summary["unigram_loss"]):
        assert f"{loss:.2f}" in page.inner_text("#loss-card")
    assert f"{summary['tagger']['baseline_accuracy']:.2%}" in page.inner_text("#tagger-card")
    assert f"Pruning {summary['trials']['pruned']} trial" in page.inner_text("#compute-card")
    assert page.get_attribute("header a", "href") == summary["mlflow"]["comparison"]
    assert read_column(page, 1) == [trial["trial"] for trial in sorted(trials, key=lambda trial: trial["val_loss"])]

    curves = {trace["name"]: trace for trace in page.evaluate("curves.data")}
    assert curves["pruned"]["line"]["color"][-2:] < curves["best"]["line"]["color"][-2:] == "ff"
    assert page.evaluate("curves.layout.shapes[0].y0") == summary["unigram_loss"]
    assert page.locator(".chart.js-plotly-plot").count() == 6 + 5  # num_attention_heads has one value, so no chart.
    assert "takes 15 trials" in page.inner_text("#importance")
    assert page.locator(".gap mark").count() == page.locator(".sentence").count() == 8
    counts = page.locator("#confusion .right, #confusion .wrong").all_text_contents()
    assert sum(map(int, counts)) == summary["tagger"]["words"]
    statistics = json.loads((stored_search.directory / "corpus.json").read_bytes())
    assert f"{statistics['total']['words']:,}" in page.inner_text("#corpus")


def test_report_escapes_user_text(stored_search, open_report):
    data = load_report_data(SearchDirectory(SearchLayout(stored_search.directory)))
    trials = [replace(trial, name=MARKUP + trial.name, params={"act": MARKUP + trial.name}) for trial in data.trials]
    gap = {"before": MARKUP, "word": "ᾆσμα", "after": MARKUP, "rank": 1, "guesses": [{"text": MARKUP, "log_prob": 0}]}
    scores = {"by_tag": {MARKUP: data.tagger_scores["by_tag"]["NOUN"]}, "confusion": {MARKUP: {MARKUP: 1}}}
    page = open_report(
        replace(
            data,
            name=MARKUP,
            settings=[Setting("act", MARKUP)],
            trials=trials,
            mlm_analysis=data.mlm_analysis | {"samples": [gap]},
            tagger_scores=data.tagger_scores | scores | {"samples": [[[MARKUP, "A", MARKUP]]]},
            corpus_tables=[Table(["Source"], [[MARKUP]])],
        )
    )
    assert page.locator("img, main a").count() == 0
    for selector in ("h1", "#corpus td", "#confusion th", ".mistake del", "#parallel .xtick text"):
        assert page.locator(selector).first.text_content() == MARKUP
    assert page.inner_text("mark") == "ᾆσμα"


def test_report_renders_zero_one_and_a_thousand_trials(open_report):
    empty, failed = generate_report_data(0), Run("trial-001", Outcome.FAILED, {"rate": 1.0}, "diverged")
    assert "No trial has reported" in open_report(replace(empty, outcome=Outcome.RUNNING)).inner_text("#winner-card")
    assert "Every trial failed" in open_report(replace(empty, outcome=Outcome.FAILED, trials=[failed])).inner_text(
        "body"
    )
    charts = open_report(generate_report_data(1)).locator(".chart").all()
    assert [chart.get_attribute("id") for chart in charts] == ["curves"]

    data = generate_report_data(1000)
    page = open_report(replace(data, trials=[*data.trials, replace(failed, name="trial-1001")]))
    assert page.locator("#importance td").first.inner_text() == "rate"
    for number, heading, parse_cell in (
        (3, "rate", float),
        (4, "layers", lambda cell: int(cell.replace("null", "99"))),
    ):
        page.get_by_role("button", name=heading).click()
        assert (values := list(map(parse_cell, read_column(page, number)))) == sorted(values)
    for _ in range(2):
        page.get_by_role("button", name="loss").click()
    *losses, last = read_column(page, 2)
    assert last == "–" and losses == sorted(losses, reverse=True)


def test_importance_requires_enough_trials_and_a_signal():
    trials = generate_report_data(40).trials
    assert compute_importance(trials[:11], SETTINGS) is None
    assert compute_importance([replace(trial, outcome=Outcome.RUNNING) for trial in trials], SETTINGS) is None
    assert compute_importance(trials, SETTINGS).fractions["rate"] > 0.9
    for get_loss in (lambda params, rng: rng.random(), lambda params, rng: 4):
        assert compute_importance(generate_report_data(200, get_loss).trials, SETTINGS).fractions == {}
    with_failures = [
        replace(trial, outcome=Outcome.FAILED) if trial.params["layers"] > 4 else trial for trial in trials
    ]
    assert next(iter(compute_importance(with_failures, SETTINGS).fractions)) == "layers"


def test_costs_count_savings_from_pruning_but_not_from_timeouts():
    curve = [Evaluation(1000, {"tokens_per_second": 100})]
    pruned = Run("a", Outcome.PRUNED, {}, tokens=1000, progress=0.25, seconds=15, worker_count=2, curve=curve)
    trials, final = (
        [pruned, replace(pruned, outcome=Outcome.OUT_OF_TIME)],
        Run("final", Outcome.FINISHED, {}, seconds=7),
    )
    costs = compute_costs(replace(generate_report_data(0), trials=trials, later_runs=[final]))
    assert (costs.seconds, costs.pruned_count, costs.saved_seconds, costs.saved_fraction) == (67, 1, 60, 0.5)
