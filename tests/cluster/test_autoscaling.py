"""cluster/one-machine.yaml under Ray's real autoscaler."""

import pytest
import yaml

from tests.support.data import write_file
from tests.support.heads import list_ray_resources, start_head, submit_job
from tests.support.processes import (
    BIN,
    ROOT,
    MonitoredProcess,
    find_free_port,
    list_process_tree,
    list_surviving_processes,
    read_process_titles,
    wait_until,
)
from tests.support.searches import TRIALS_ONLY, read_summary, read_trials


@pytest.fixture(scope="module")
def scaling_head(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("scaling"), find_free_port()
    config = yaml.safe_load((ROOT / "cluster" / "one-machine.yaml").read_bytes())
    config["provider"]["gcs_address"] = f"127.0.0.1:{port}"
    file = write_file(directory / "cluster.yaml", yaml.safe_dump(config))
    with start_head(directory, "--num-cpus", 0, "--autoscaling-config", file, port=port) as head:
        yield head
        processes = list_process_tree(head.process)
        head.process.terminate()
        assert list_surviving_processes(processes) == []


def list_worker_nodes(head):
    nodes = list_ray_resources(head, "nodes")
    return [node for node in nodes if node["state"] == "ALIVE" and not node["is_head_node"]]


def test_infeasible_search_is_rejected_before_scale_up(scaling_head, toy, tmp_path):
    command = ["python", "search/run.py", toy.config, "name=big", "search.workers_per_trial=3"]
    result = submit_job(scaling_head, "--", *command, cwd=tmp_path)
    assert "error: search.workers_per_trial is 3, but the cluster, with at most 2 CPUs" in result.stdout
    assert len(list_ray_resources(scaling_head, "nodes")) == 1
    assert not (scaling_head.checkout / "runs" / "big").exists()


def test_autoscaler_adds_replaces_and_removes_nodes(scaling_head, toy, tmp_path, copy_empty_store):
    head = scaling_head
    copy_empty_store(head.checkout / "runs")
    overrides = ["name=it", "search.workers_per_trial=2", "search.trials=1", "search.budget.tokens=1.2e5"]
    command = ["python", "search/run.py", toy.config, *overrides, *TRIALS_ONLY]
    assert list_worker_nodes(head) == []
    with MonitoredProcess(BIN / "ray", "job", "submit", "--", *command, cwd=tmp_path, env=head.environment) as job:
        job.wait_for_line("Waiting for nodes: 2 ×")
        job.wait_for_line(r"trial-001 running: done [1-9]")
        titles = read_process_titles(head.process)
        raylets = {process.parent() for process, title in titles.items() if "RayTrainWorker" in title}
        assert [raylet.name() for raylet in raylets] == ["raylet"] * 2 and len(list_worker_nodes(head)) == 2
        for process in list_process_tree(raylets.pop()):
            process.kill()
        job.wait_for_line("trial-001 lost a worker")
        assert job.wait_for_exit() == 0
    directory = head.checkout / "runs" / "it"
    assert [trial["status"] for trial in read_trials(directory)] == ["finished"]
    assert read_summary(directory)["learned_from_context"]
    assert len(list_ray_resources(head, "nodes")) > 3
    wait_until(lambda: not list_worker_nodes(head))
