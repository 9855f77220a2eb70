import socket

import pytest
import torch

from stichos.data_prep.errors import InputError
from stichos.search.config.loader import load_config
from stichos.search.execution.placement import Placement, plan_resources
from tests.support.processes import make_user_environment, run_stichos


@pytest.mark.parametrize(
    ("overrides", "gpus", "concurrency"),
    [
        (["search.trials=9"], 1, 3),
        (["search.trials=27"], 0.33, 9),
        (["search.trials=90"], 0.25, 12),
        (["search.trials=90", "pretrain.hidden_size=768", "pretrain.max_length=512"], 1, 3),
        (["search.trials=90", "search.gpus_per_worker=0.4"], 0.4, 6),
        (["search.trials=90", "search.gpus_per_worker=1"], 1, 3),
    ],
)
def test_plan_shares_gpus_between_small_trials(overrides, gpus, concurrency):
    nodes = [{"CPU": 16}, {"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}]
    plan = plan_resources(load_config(["minutes=null", *overrides]), nodes)
    assert (plan.trial, plan.concurrent_trials) == (Placement(1, 1, gpus), concurrency)
    assert plan.place_final_training(32, nodes) == Placement(2, 1, 1, is_single_node=True)
    assert plan.place_final_training(32, nodes[::2]) == Placement(1, 1, 1, is_single_node=True)
    assert plan.tagger.gpus == 1


@pytest.mark.parametrize(
    ("nodes", "expected", "concurrency"),
    [([{"CPU": 2}], (2, 0), 1), ([{"CPU": 8}] * 3, (8, 0), 3), ([{"CPU": 32}, {"CPU": 6, "GPU": 2}], (3, 1), 2)],
)
def test_timed_trials_get_the_resources_of_the_final_training(nodes, expected, concurrency):
    plan = plan_resources(load_config(["minutes=10"]), nodes)
    assert (plan.trial, plan.concurrent_trials) == (Placement(1, *expected), concurrency)
    assert plan.place_final_training(32, nodes) == plan.trial and plan.final_uses_trial_placement


def test_plan_uses_whole_gpus_when_cpus_limit_concurrency():
    plan = plan_resources(load_config(["search.trials=48", "search.cpus_per_worker=4"]), [{"CPU": 16, "GPU": 4}])
    assert (plan.trial.gpus, plan.concurrent_trials) == (1, 4)


def test_plan_limits_concurrency_to_a_third_of_the_trials():
    assert plan_resources(load_config(["search.trials=9"]), [{"CPU": 64}]).concurrent_trials == 3


@pytest.mark.parametrize(
    "override",
    ["search.workers_per_trial=5", "final.workers=5", "search.gpus_per_worker=1", "search.cpus_per_worker=3"],
)
def test_plan_rejects_demand_above_capacity(override):
    with pytest.raises(InputError, match=override.replace("=", " is ")):
        plan_resources(load_config([override]), [{"CPU": 2}, {"CPU": 2}])


@pytest.mark.parametrize(("node_gpus", "expected"), [([1, 1, 1, 1], 1), ([4, 4], 4), ([1, 2], 2)])
def test_final_training_uses_one_node_unless_workers_is_set(node_gpus, expected):
    nodes = [{"CPU": 0}, *({"CPU": 8, "GPU": count} for count in node_gpus)]
    plans = [
        plan_resources(load_config(["greek-gpu", "data.corpus=sblgnt", *overrides]), nodes)
        for overrides in ([], ["final.workers=3"])
    ]
    default, explicit = (plan.place_final_training(512, nodes) for plan in plans)
    assert (default.worker_count, default.strategy) == (expected, "STRICT_PACK")
    assert (explicit.worker_count, explicit.strategy) == (3, "PACK")


@pytest.mark.integration
@pytest.mark.skipif(torch.cuda.is_available(), reason="Ray must count a GPU that torch cannot use")
def test_required_unusable_gpu_stops_search_before_training(toy, tmp_path):
    environment = make_user_environment(tmp_path / "home", RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    result = run_stichos("search", toy.config, "name=it", "search.gpus_per_worker=1", cwd=tmp_path, env=environment)
    message = result.stderr.splitlines()[-1]
    assert result.returncode == 2
    assert f"on the node {socket.gethostname()}, torch" in message and "search.gpus_per_worker=0" in message
    assert not (tmp_path / "runs" / "it").exists()
