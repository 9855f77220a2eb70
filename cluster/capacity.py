"""A cluster's resources: the current ones, and those at its autoscaler's limit."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray.exceptions import RayTaskError
from ray.util import placement_group, remove_placement_group

from stichos.cluster.ray_compat import fetch_kuberay_autoscaling_config

# KubeRay's default limit is 2³¹ - 1.
_MAX_NODES = 10_000
_NODE_CHECK_TIMEOUT_SECONDS = 60

Resources = dict[str, float]


def list_live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def count_dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def list_potential_nodes() -> list[Resources]:
    """Return the nodes of the cluster at its maximum size."""
    config = _find_autoscaler_config()
    # The config of a fixed list of machines declares no resources, so the live nodes may be the larger set.
    return max(list_live_nodes(), list_configured_nodes(config) if config else [], key=_sum_resources)


def list_configured_nodes(autoscaler_config: dict[str, Any]) -> list[Resources]:
    node_types = dict(autoscaler_config.get("available_node_types", {}))
    head = node_types.pop(autoscaler_config.get("head_node_type"), {}).get("resources", {})
    max_workers = min(_MAX_NODES, autoscaler_config.get("max_workers", _MAX_NODES))
    workers = [
        node_type.get("resources", {})
        for node_type in node_types.values()
        for _ in range(min(max_workers, node_type.get("max_workers", max_workers)))
    ]
    return [head, *sorted(workers, key=lambda node: _sum_resources([node]), reverse=True)[:max_workers]]


def _sum_resources(nodes: list[Resources]) -> tuple[float, ...]:
    return tuple(sum(node.get(resource, 0) for node in nodes) for resource in ("GPU", "CPU"))


def _find_autoscaler_config() -> dict[str, Any] | None:
    """Read the autoscaler's own source, since Ray has no API for it. The driver must run on the head node."""
    if cluster_name := os.environ.get("STICHOS_KUBERAY_CLUSTER"):
        return fetch_kuberay_autoscaling_config(cluster_name, os.environ["STICHOS_KUBERAY_NAMESPACE"])
    gcs_option = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline", "cwd"]):
        arguments = process.info["cmdline"] or []
        for argument in arguments if gcs_option in arguments else []:
            option, _, file = argument.partition("=")
            if option == "--autoscaling-config":
                return yaml.safe_load((Path(process.info["cwd"] or "") / Path(file).expanduser()).read_bytes())
    return None


def wait_for_resources(bundles: list[Resources], strategy: str, timeout_seconds: float) -> bool:
    """Return whether all `bundles` can be scheduled together in time. The request triggers the autoscaler."""
    group = placement_group(bundles, strategy)
    try:
        return group.wait(timeout_seconds)
    finally:
        remove_placement_group(group)


def run_on_worker_nodes(check: Callable[[], None]) -> None:
    """Run `check` on every node that has CPUs, and re-raise its error. Nodes that die or time out are skipped."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: check())
    node_ids = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    results = [task.options(label_selector={"ray.io/node-id": node_id}).remote() for node_id in node_ids]
    ready, _ = ray.wait(results, num_returns=len(results), timeout=_NODE_CHECK_TIMEOUT_SECONDS)
    for result in ready:
        error = result.future().exception()
        if isinstance(error, RayTaskError):
            raise error.cause
