import re
from dataclasses import replace

import numpy as np
import pytest

from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_config
from stichos.search.planning.calibration import measure_cost_model
from stichos.search.planning.cost import REFERENCE_CPU, CostModel, count_layer_parameters
from stichos.search.planning.overheads import OverheadModel, TreebankSize
from stichos.search.planning.plan import build_plan
from stichos.search.planning.scaling_law import CorpusSize

LARGE_CORPUS, SMALL_CORPUS = CorpusSize(96_000, 10**7, 8.4), CorpusSize(4000, 25_000, 7.2)
GPU = CostModel((1e-4, 4e-15, 4e-12, 1e-11))


def make_plan(minutes, corpus=LARGE_CORPUS, cost_model=REFERENCE_CPU, *overrides):
    config = load_config(["auto", "data.corpus=a", f"minutes={minutes}", *overrides])
    overheads = OverheadModel(cost_model, 1.0, TreebankSize(150_000, 20_000, 20_000))
    plan = build_plan(config, overheads, {0: corpus}, 20.0, 1)
    return plan, plan.apply_to_config(config).resolve_params(plan.first_points[0])


def test_more_compute_gives_a_larger_model_and_stages_fill_the_time():
    plans = [make_plan(5), make_plan(120), make_plan(120, LARGE_CORPUS, GPU)]
    sizes = [count_layer_parameters(params) for _, params in plans]
    assert sizes[0] < sizes[1] < sizes[2] and plans[0][0].trial_count < plans[1][0].trial_count
    assert [sum(plan.stage_seconds.values()) for plan, _ in plans] == pytest.approx([300, 7200, 7200])


def test_small_corpus_gets_more_regularization():
    large, small = (make_plan(20, corpus)[1] for corpus in (LARGE_CORPUS, SMALL_CORPUS))
    assert small["hidden_dropout_prob"] > large["hidden_dropout_prob"] and small["weight_decay"] > large["weight_decay"]
    assert make_plan(20, SMALL_CORPUS, REFERENCE_CPU, "pretrain.hidden_dropout_prob=0")[1]["hidden_dropout_prob"] == 0


def test_treebank_increases_hidden_size_within_tagger_time_limit():
    config = load_config(["auto", "data.corpus=a", "minutes=20"])

    def plan_hidden_size(treebank):
        plan = build_plan(config, OverheadModel(REFERENCE_CPU, 1.0, treebank), {0: SMALL_CORPUS}, 20.0, 1)
        return plan.first_points[0]["hidden_size"]

    small_treebank_width = plan_hidden_size(TreebankSize(20_000, 2000, 2000))
    assert plan_hidden_size(None) < small_treebank_width > plan_hidden_size(TreebankSize(5_000_000, 2000, 2000))


def test_final_training_stops_before_it_would_overfit():
    plan, params = make_plan(20, SMALL_CORPUS)
    config, unregularized = load_config(["minutes=20"]), params | {"hidden_dropout_prob": 0, "weight_decay": 0.01}
    budget = plan.schedule_final(config, unregularized, 10_000, 1000, {}, 0).budget
    assert budget.tokens < 10_000 * budget.minutes * 60 / 2


def test_tagger_time_limit_includes_overrun_allowance():
    config = load_config(["auto", "data.corpus=a", "minutes=60"])
    overheads = OverheadModel(REFERENCE_CPU, 1.0, TreebankSize(16_000, 2000, 11_000))
    plan = build_plan(config, overheads, {0: LARGE_CORPUS}, 20.0, 1)
    params = config.resolve_params(plan.first_points[0])
    required_seconds = overheads.estimate_tagger_seconds(config, params, LARGE_CORPUS.vocab_size)
    # A NumPy deadline would make a report's `is_last` a NumPy bool, which a snapshot cannot store.
    assert {type(seconds) for seconds in (*plan.stage_seconds.values(), plan.trial_seconds)} == {float}
    assert overheads.estimate_tagger_seconds(config, params, 4000) < required_seconds
    assert required_seconds < plan.schedule_tagger(config, params, remaining_seconds=30, is_rerun=False) < 360


def test_minimum_in_the_refusal_is_accepted():
    with pytest.raises(InputError, match="too short") as error:
        make_plan(0.5)
    minimum = float(re.search(r"Set minutes=([\d.]+)", str(error.value))[1])
    assert make_plan(minimum)[0].stage_seconds["final"] >= 15
    with pytest.raises(InputError, match="too short"):
        make_plan(minimum * 0.7)


def test_prediction_depends_on_speed_time_and_observed_loss():
    plan, params = make_plan(10)

    def predict_loss(speed=10_000, loss=6.0, forecaster=plan.forecaster):
        return forecaster.predict_from_trial(params, 200_000, {"val_loss": loss, "tokens_per_second": speed})

    assert predict_loss(speed=20_000) < predict_loss() < predict_loss(loss=6.5)
    longer = replace(plan.forecaster, final_seconds=2 * plan.forecaster.final_seconds)
    assert predict_loss(forecaster=longer) == pytest.approx(predict_loss(speed=20_000))


@pytest.mark.parametrize("hardware", [REFERENCE_CPU, CostModel((1e-3, 8e-13, 1e-9, 2e-9)), GPU])
def test_calibration_predicts_a_shape_that_it_did_not_time(hardware):
    config, rng = load_config(["minutes=10"]), np.random.default_rng(0)

    def time_step(trial_config, vocab_size):
        return hardware.predict_step_seconds(trial_config.model_dump(), vocab_size) * rng.uniform(0.95, 1.05)

    params = config.resolve_params({"num_hidden_layers": 4, "hidden_size": 320, "batch_size": 96})
    measured = measure_cost_model(config, 48_000, time_step).predict_step_seconds(params, 48_000)
    assert measured == pytest.approx(hardware.predict_step_seconds(params, 48_000), rel=0.25)
