import math
import statistics

import pytest
from ray.tune.schedulers import TrialScheduler

from stichos.search.config.loader import load_config
from stichos.search.state.records import MetricPoint, RunRecord, RunStatus, Stage
from stichos.search.tuning.scheduler import Pruner, build_tune_result
from stichos.search.tuning.searcher import TrialSearcher

FAILURE_LOSS = 20


def sample_trials(count, *overrides, get_loss=lambda params: 1.0, restarts=()):
    config, records = load_config([f"search.trials={count}", *overrides]), {}
    for number in range(count):
        if number in (0, *restarts):
            searcher = TrialSearcher(config, records, FAILURE_LOSS)
        if (trial := searcher.suggest(str(number))) == searcher.FINISHED:
            break
        name, params = trial["name"], trial["params"]
        records[name] = RunRecord(name, Stage.TRIAL, params, status=RunStatus.FINISHED, best_score=get_loss(params))
        searcher.on_trial_complete(str(number))
    return [record.params for record in records.values()]


def test_sampling_covers_every_dimension_type():
    trials = sample_trials(
        60,
        "search.space.num_hidden_layers={quniform: [3, 7, 2]}",
        "search.space.mask_prob={quniform: [0.1, 0.3, 0.1]}",
        "search.space.hidden_act={choice: [gelu, relu]}",
        "search.space.warmup_steps={uniform: [1, 3]}",
        "search.space.num_attention_heads=7",
        "search.space.hidden_size=100",
    )
    values = {name: {params[name] for params in trials} for name in trials[0]}
    assert values["num_hidden_layers"] == {3, 5, 7}
    assert values["mask_prob"] == {0.1, 0.2, 0.3}
    assert values["hidden_act"] == {"gelu", "relu"}
    assert values["warmup_steps"] == {1, 2, 3}
    assert values["hidden_size"] == {98}


def test_grid_visits_each_point_once_across_restarts():
    space = "search.space={hidden_act: {choice: [gelu, relu]}, mask_prob: {quniform: [0.1, 0.3, 0.1]}}"
    trials = sample_trials(6, "search.method=grid", space, restarts=[4])
    assert [(params["hidden_act"], params["mask_prob"]) for params in trials] == [
        (activation, mask_prob) for activation in ("gelu", "relu") for mask_prob in (0.1, 0.2, 0.3)
    ]


@pytest.mark.parametrize(
    ("space", "method", "expected"),
    [
        ("{batch_size: 8}", "tpe", 1),
        ("{batch_size: {choice: [4, 8, 16]}, hidden_act: {choice: [gelu, relu]}}", "tpe", 6),
        ("{num_hidden_layers: {uniform: [1, 3]}}", "tpe", 3),
        ("{num_attention_heads: 8, hidden_size: {choice: [63, 64, 65, 72]}}", "tpe", 2),
        ("{num_attention_heads: 8, hidden_size: {choice: [63, 64, 65, 72]}}", "grid", 2),
    ],
)
def test_searcher_skips_duplicate_settings(space, method, expected):
    trials = sample_trials(12, f"search.space={space}", f"search.method={method}", restarts=[2])
    assert len(trials) == len(set(map(str, trials))) == expected


def test_tpe_improves_on_random_within_nine_trials():
    def measure_distance(params):
        return abs(math.log10(params["learning_rate"]) + 2)

    space = "search.space.learning_rate={loguniform: [1e-7, 1e-1]}"
    searches = [sample_trials(9, space, f"seed={seed}", get_loss=measure_distance) for seed in range(15)]
    random_mean, tpe_mean = (
        statistics.mean(measure_distance(params) for trials in searches for params in trials[part])
        for part in (slice(4), slice(4, 9))
    )
    assert tpe_mean < 0.75 * random_mean


def test_resume_preserves_suggestions():
    def get_loss(params):
        return params["learning_rate"]

    expected = sample_trials(12, get_loss=get_loss)
    assert sample_trials(12, get_loss=get_loss, restarts=(2, 7, 8)) == expected
    assert sample_trials(12, get_loss=lambda params: -get_loss(params)) != expected


@pytest.mark.parametrize(
    ("setting", "dimension", "value", "expected"),
    [
        ("hidden_size", "{choice: [50, 64]}", 63, 1),
        ("hidden_size", "{quniform: [128, 256, 32]}", 162, 1),
        ("hidden_size", "{loguniform: [128, 256]}", 258, 256),
        ("intermediate_size", "{choice: [512, null]}", 768, 1),
        ("hidden_act", "{choice: [gelu, relu]}", "relu", 1),
    ],
)
def test_encode_value_returns_nearest_sample(setting, dimension, value, expected):
    assert load_config([f"search.space.{setting}={dimension}"]).search.space[setting].encode_value(value) == expected


def test_interrupted_trial_is_suggested_before_a_new_one():
    searcher = TrialSearcher(load_config(["search.trials=2"]), {}, FAILURE_LOSS)
    first = searcher.suggest("a")
    searcher.on_trial_complete("a", error=True)
    assert searcher.suggest("b") == first
    assert searcher.suggest("c")["name"] == "trial-002"
    assert searcher.suggest("d") is None


def test_first_trial_is_suggested_after_deadline():
    records = {}
    searcher = TrialSearcher(load_config([]), records, FAILURE_LOSS, deadline=0)
    trial = searcher.suggest("a")
    records[trial["name"]] = RunRecord(
        trial["name"], Stage.TRIAL, trial["params"], status=RunStatus.PRUNED, best_score=1
    )
    searcher.on_trial_complete("a")
    assert searcher.suggest("b") == searcher.FINISHED


def test_pruner_restores_rungs_and_ignores_repeated_report():
    def make_trial(name, loss):
        return RunRecord(name, Stage.TRIAL, {}, points=(MetricPoint(0, 100, 0.5, {"best_val_loss": loss}),))

    def make_result(loss):
        return build_tune_result({"best_val_loss": loss}, 0.5, 8)

    assert Pruner(0.25, 8, []).decide_pruning("new", make_result(5)) == TrialScheduler.CONTINUE
    pruner = Pruner(0.25, 8, [make_trial("early", 6), make_trial("good", 3), make_trial("better", 2)])
    assert pruner.decide_pruning("early", make_result(6)) == TrialScheduler.CONTINUE
    assert pruner.decide_pruning("new", make_result(5)) == TrialScheduler.STOP
