"""The contract with Ray's private APIs. A Ray upgrade that changes one fails here."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from hyperopt import Trials, hp
from ray import cloudpickle
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.autoscaler._private.kuberay import autoscaling_config
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError
from ray.train.torch import TorchConfig
from ray.train.v2._internal import exceptions
from ray.tune.experiment import Trial
from ray.tune.search.hyperopt import HyperOptSearch

from stichos.cluster import ray_compat


def test_memory_monitor_error_becomes_an_actor_error():
    errors = []
    actor = SimpleNamespace(actor_id=1, _on_error=lambda actor, error: errors.append(error))
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    with ray_compat.tolerate_memory_monitor_errors():
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("low on memory"))
    assert isinstance(errors[0], RayActorError) and "low on memory" in str(errors[0])
    with pytest.raises(RuntimeError, match="unexpected exception"):
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("low on memory"))


def test_default_result_future_is_discarded():
    assert "self._default_result_or_future" in inspect.getsource(Trial._get_default_result_or_future)
    trial = SimpleNamespace(_default_result_or_future=object())
    with ray_compat.tolerate_memory_monitor_errors():
        assert Trial._get_default_result_or_future(trial) is trial._default_result_or_future is None


def test_load_trial_error_unwraps_the_task_error(tmp_path):
    assert all(isinstance(getattr(Trial, name), property) for name in ("error_file", "pickled_error_file"))
    file = tmp_path / "error.pkl"
    file.write_bytes(cloudpickle.dumps(RayTaskError("step", "the traceback", KeyError("key"), "worker", 1, "node")))
    error = ray_compat.load_trial_error(SimpleNamespace(pickled_error_file=file))
    assert isinstance(error, KeyError) and "the traceback" in error.__notes__[0]


def test_hyperopt_search_uses_the_replaced_history():
    searcher, history = HyperOptSearch({"x": hp.uniform("x", 0, 1)}, metric="loss", mode="min"), Trials()
    ray_compat.replace_hyperopt_history(searcher, Trials(), np.random.RandomState(0))
    first = searcher.suggest("first")
    ray_compat.replace_hyperopt_history(searcher, history, np.random.RandomState(0))
    assert searcher.suggest("second") == first
    assert len(history) == 1 and list(searcher._live_trial_mapping) == ["second"]


def test_private_names_match_ray():
    assert ray_compat.HEAD_NODE_RESOURCE == HEAD_NODE_RESOURCE_NAME
    assert (backend_class := ray_compat.get_torch_backend_class()) is TorchConfig().backend_cls
    assert list(inspect.signature(backend_class.on_start).parameters) == ["self", "worker_group", "backend_config"]


def test_train_errors_are_classified():
    timeout = exceptions.WorkerGroupStartupTimeoutError(num_workers=2)
    crash = exceptions.WorkerHealthCheckFailedError("worker died", RayActorError())
    assert [ray_compat.is_train_startup_timeout(error) for error in (timeout, crash)] == [True, False]
    assert [ray_compat.is_train_health_check_failure(error) for error in (timeout, crash)] == [False, True]


def test_kuberay_config_producer_takes_name_and_namespace():
    producer = autoscaling_config.AutoscalingConfigProducer
    assert list(inspect.signature(producer).parameters) == ["ray_cluster_name", "ray_cluster_namespace"]
    assert list(inspect.signature(producer.__call__).parameters) == ["self"]
