"""Plans the workers of each stage for the cluster's CPUs and GPUs, and rejects a search that cannot be scheduled."""

import math
import socket
from dataclasses import dataclass, replace

from stichos.cluster.environment import restore_home
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.bucket import BucketPath
from stichos.data_prep.storage.paths import Location
from stichos.search.config.schema import Config

# With smaller per-worker batches, gradient exchange dominates the step time.
_MIN_SEQUENCES_PER_WORKER = 4
# A tagger's batches are too small to use more threads.
_MAX_TAGGER_CPUS = 4
# By estimate, a trial up to this activation size needs about 1 GB and is bound by the host, so it can share a GPU.
_MAX_SHARED_ACTIVATION_SIZE = 2**24
_MAX_TRIALS_PER_GPU = 4
# Limits for a search within `minutes`. A small model gains little from more threads.
_MAX_WORKER_CPUS, _MAX_GPU_WORKER_CPUS, _MAX_PLANNED_CONCURRENCY = 16, 4, 16

Nodes = list[dict[str, float]]


@dataclass(frozen=True)
class Placement:
    worker_count: int
    cpus: int
    gpus: float
    sentinel_file: Location | None = None
    """A file that the driver created in the output. Every worker must be able to see it."""
    is_single_node: bool = False

    def __str__(self) -> str:
        return f"{self.worker_count} × ({self.cpus} CPU{f', {self.gpus:g} GPU' if self.gpus else ''})"

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus}

    @property
    def strategy(self) -> str:
        """The strategy of Ray's placement group."""
        return "STRICT_PACK" if self.is_single_node else "PACK"

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def make_gpu_error(self, fault: str) -> InputError:
        sharing_hint = " With search.gpus_per_worker=1, trials do not share a GPU." if self.gpus < 1 else ""
        return InputError(f"{fault}, or set search.gpus_per_worker=0 to train on CPUs.{sharing_hint}")

    def check_output_access(self) -> None:
        restore_home()
        if isinstance(self.sentinel_file, BucketPath):
            self.sentinel_file.mark_bucket_reachable()
        if self.sentinel_file and not self.sentinel_file.exists():
            raise InputError(
                f"output: the node {socket.gethostname()} cannot access {self.sentinel_file.parent.parent}. "
                "Choose a directory that all nodes share, s3://BUCKET/PATH or gs://BUCKET/PATH."
            )

    def apply_resource_limits(self) -> None:
        """Limit this worker's threads and GPU memory. Its node may be new, so the output and GPU are checked too."""
        import torch

        self.check_output_access()
        torch.set_num_threads(self.cpus)
        if self.gpus and (fault := find_node_gpu_fault()):
            raise self.make_gpu_error(fault)
        # Ray does not enforce GPU fractions, so one trial could exhaust the memory of the others.
        if 0 < self.gpus < 1:
            torch.cuda.set_per_process_memory_fraction(self.gpus)


def find_node_gpu_fault() -> str | None:
    import torch

    from stichos.trainables.runtime.devices import find_gpu_fault

    fault = find_gpu_fault(torch.device("cuda"))
    return fault and f"on the node {socket.gethostname()}, {fault}"


@dataclass(frozen=True)
class ResourcePlan:
    trial: Placement
    concurrent_trials: int
    tagger: Placement
    final_workers: int | None

    @property
    def final_uses_trial_placement(self) -> bool:
        """Whether the final training is known to need the single worker that a trial has."""
        return self.final_workers == self.trial.worker_count == 1 and self.trial.gpus in (0, 1)

    def place_final_training(self, batch_size: int, nodes: Nodes) -> Placement:
        """Use one node unless `final.workers` is set: gradient exchange over a network takes longer than a step."""
        gpus = math.ceil(self.trial.gpus)
        if self.final_workers:
            return replace(self.trial, worker_count=self.final_workers, gpus=gpus)
        node_capacity = max((_count_worker_slots([node], self.trial.cpus, gpus) for node in nodes), default=0)
        worker_count = max(1, min(node_capacity, batch_size // _MIN_SEQUENCES_PER_WORKER))
        return replace(self.trial, worker_count=worker_count, gpus=gpus, is_single_node=True)


def plan_resources(config: Config, nodes: Nodes, sentinel_file: Location | None = None) -> ResourcePlan:
    """`nodes` describes the cluster at its maximum size."""
    search = config.search
    total_cpus, total_gpus = (int(sum(node.get(resource, 0) for node in nodes)) for resource in ("CPU", "GPU"))
    gpus = min(1, total_gpus) if search.gpus_per_worker is None else math.ceil(search.gpus_per_worker)
    cpus = (
        _choose_cpu_count(config, nodes, gpus)
        if config.is_planned("search.cpus_per_worker")
        else search.cpus_per_worker
    )
    if gpus > total_gpus:
        raise InputError(
            f"search.gpus_per_worker is {search.gpus_per_worker:g}, but the cluster has no GPU and cannot add one. "
            "Set it to 0, or add a GPU."
        )

    usable_nodes = [node for node in nodes if node.get("GPU", 0) >= gpus and node.get("CPU", 0) >= cpus]
    if not usable_nodes:
        raise InputError(f"search.cpus_per_worker is {cpus}, but no node has that many CPUs. Lower it, or add a node.")
    capacity = _count_worker_slots(usable_nodes, cpus, gpus)
    for key, worker_count in config.worker_counts.items():
        if worker_count > capacity:
            raise InputError(
                f"{key} is {worker_count}, but the cluster, with at most {total_cpus} CPUs and {total_gpus} GPUs, "
                f"has capacity for {capacity} workers. Lower it, or add nodes."
            )

    # TPE learns only from completed trials, so a short search must not start all trials at once.
    concurrency = search.concurrent_trials or max(2, search.trials // 3)
    if config.is_planned("search.trials"):
        concurrency = search.concurrent_trials or _MAX_PLANNED_CONCURRENCY
    trial_gpus = search.gpus_per_worker or (
        gpus and _choose_gpu_fraction(config, usable_nodes, min(concurrency, search.trials))
    )
    trial_slots = _count_worker_slots(usable_nodes, cpus, trial_gpus) // search.workers_per_trial
    tagger_cpus = int(min(_MAX_TAGGER_CPUS, max(node["CPU"] for node in usable_nodes)))
    return ResourcePlan(
        trial=Placement(search.workers_per_trial, cpus, trial_gpus, sentinel_file),
        concurrent_trials=min(concurrency, trial_slots),
        tagger=Placement(1, tagger_cpus, gpus, sentinel_file),
        final_workers=config.final.workers,
    )


def _choose_cpu_count(config: Config, nodes: Nodes, gpus: int) -> int:
    """A trial gets the cores that the final training will have, so that it measures the same speed."""
    worker_count = max(config.worker_counts.values())
    counts = [
        node.get("CPU", 0) // (node["GPU"] if gpus else worker_count) for node in nodes if node.get("GPU", 0) >= gpus
    ]
    return int(max(1, min(max(counts, default=1), _MAX_GPU_WORKER_CPUS if gpus else _MAX_WORKER_CPUS)))


def _choose_gpu_fraction(config: Config, nodes: Nodes, concurrency: int) -> float:
    if config.minutes:  # Trials that share a GPU would measure each other's speed.
        return 1
    if config.search.workers_per_trial > 1 or config.max_activation_size > _MAX_SHARED_ACTIVATION_SIZE:
        return 1
    cpu_slots, gpu_slots = (_count_worker_slots(nodes, config.search.cpus_per_worker, gpus) for gpus in (0, 1))
    trials_per_gpu = math.ceil(min(concurrency, cpu_slots) / gpu_slots)
    return math.floor(100 / min(_MAX_TRIALS_PER_GPU, trials_per_gpu)) / 100


def _count_worker_slots(nodes: Nodes, cpus: int, gpus: float) -> int:
    return int(
        sum(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) * int(1 / gpus) if gpus else math.inf) for node in nodes)
    )
