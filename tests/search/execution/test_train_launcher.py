"""Real Ray Train workers."""

import socket
from dataclasses import replace

import pytest
import ray
import torch
from ray.util import placement_group_table

from stichos.cluster.capacity import run_on_worker_nodes
from stichos.cluster.session import open_ray_session
from stichos.data_prep.errors import InputError
from stichos.search.execution.placement import Placement
from stichos.search.execution.train_launcher import pretrain_on_workers
from stichos.search.layout import PACKAGE_DIRECTORY
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.models.checkpoint import Checkpoint

TWO_WORKERS = Placement(worker_count=2, cpus=1, gpus=0)


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    with open_ray_session([PACKAGE_DIRECTORY], {"RAY_worker_niceness": "0"}):
        yield
    assert not ray.is_initialized()


def test_output_check_names_node_without_access(tmp_path):
    run_on_worker_nodes(replace(TWO_WORKERS, sentinel_file=tmp_path).check_output_access)
    with pytest.raises(InputError, match=f"{socket.gethostname()} cannot access {tmp_path}"):
        run_on_worker_nodes(replace(TWO_WORKERS, sentinel_file=tmp_path / "name" / ".lock").check_output_access)


def test_two_workers_match_one_and_resume_on_one(make_job, tmp_path):
    # A batch of 7 does not split evenly between the workers, and each part is split again into micro-batches.
    single_job = make_job(tokens=6000, evaluations=3, batch_size=7)
    parallel_job = make_job(tokens=6000, evaluations=3, batch_size=7, micro_batch_size=3)
    parallel_job = replace(parallel_job, snapshot=tmp_path / "it")
    reports = pretrain_on_workers(parallel_job, TWO_WORKERS)
    first, second = next(reports), next(reports)
    reports.close()
    assert {group["state"] for group in placement_group_table().values()} == {"REMOVED"}
    _, third = run_pretraining(parallel_job)
    for expected, actual in zip(run_pretraining(single_job), [first, second, third], strict=True):
        assert actual.tokens == expected.tokens
        for metric in ("train_loss", "val_loss"):
            assert actual.metrics[metric] == pytest.approx(expected.metrics[metric], abs=1e-4)
    weights = [Checkpoint.from_directory(job.checkpoint).weights for job in (single_job, parallel_job)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_worker_error_is_reraised(make_job, tmp_path):
    job = replace(make_job(), start_from=tmp_path / "missing")
    with pytest.raises(InputError, match=r"missing has no config\.json"):
        list(pretrain_on_workers(job, TWO_WORKERS))
