"""Collective operations between the workers of one run. Without a process group, the world size is 1."""

import socket
import tempfile
import time
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch import distributed as dist

# A collective takes milliseconds, which is a large fraction of a small model's step.
_CLOCK_SYNC_INTERVAL_STEPS = 8
_SLOT_BYTES = 2**24
_BARRIER_TIMEOUT_SECONDS = 30 * 60
_SPIN_SECONDS, _POLL_SECONDS = 300e-6, 50e-6


class SharedMemoryAllReduce:
    """Sums tensors across the workers of one host in shared memory, where gloo would use sockets."""

    def __init__(self, path: Path, rank: int, world_size: int) -> None:
        """Every worker maps the new file `path`: one slot per worker, one for the sum, one for barrier counters."""
        self._rank, self._world_size = rank, world_size
        buffer = torch.from_file(str(path), shared=True, size=(world_size + 2) * _SLOT_BYTES, dtype=torch.uint8)
        self._slots = buffer[:-_SLOT_BYTES].view(world_size + 1, _SLOT_BYTES)
        self._barrier_counts = buffer[-_SLOT_BYTES:].view(torch.int64)[:world_size].numpy()

    def all_reduce(self, tensor: Tensor) -> None:
        typed_slots = self._slots.view(tensor.dtype)
        for chunk in tensor.view(-1).split(typed_slots.shape[1]):
            slots = typed_slots[:, : len(chunk)]
            slots[self._rank].copy_(chunk)
            self._wait_at_barrier()
            first, second, *addends, total = slots.tensor_split(self._world_size, dim=1)[self._rank]
            torch.add(first, second, out=total)
            for addend in addends:
                total += addend
            self._wait_at_barrier()
            chunk.copy_(slots[-1])

    def _wait_at_barrier(self) -> None:
        """Poll, because a gloo barrier takes 1-2 ms and a step has six barriers."""
        self._barrier_counts[self._rank] += 1
        start_time = time.monotonic()
        while self._barrier_counts.min() < self._barrier_counts[self._rank]:
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > _BARRIER_TIMEOUT_SECONDS:
                raise TimeoutError(f"rank {self._rank} timed out at a barrier after {_BARRIER_TIMEOUT_SECONDS} s")
            # sched_yield would give a busy process a whole time slice, and spinning would starve another worker.
            if elapsed_seconds > _SPIN_SECONDS:
                time.sleep(_POLL_SECONDS)


class DistributedContext:
    def __init__(self) -> None:
        self.world_size, self.rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        # Scalars use gloo, so that exchanging them causes no host-device synchronization.
        self._cpu_group = cast(dist.ProcessGroup, dist.new_group(backend="gloo")) if self.world_size > 1 else None
        self._synced_seconds = 0.0
        self._shared_memory = self._open_shared_memory() if self.world_size > 1 else None

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum the contiguous `tensor` across workers, in place."""
        if self._shared_memory and tensor.is_cpu:
            self._shared_memory.all_reduce(tensor)
        elif self.world_size > 1:
            dist.all_reduce(tensor)

    def all_reduce_scalar(self, value: float) -> float:
        if self.world_size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(tensor, group=self._cpu_group)
        return tensor.item()

    def broadcast_scalar(self, value: float) -> float:
        """Return rank 0's `value`. Faster than `broadcast_object`."""
        return self.all_reduce_scalar(value if self.rank == 0 else 0.0)

    def broadcast_object[Value](self, value: Value) -> Value:
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, self._cpu_group)
        return values[0]

    def broadcast_parameters(self, model: nn.Module) -> None:
        """Needed despite equal seeds, because different processors round the initial weights differently."""
        if self.world_size > 1:
            for parameter in model.parameters():
                dist.broadcast(parameter.detach(), 0)

    def sync_clock(self, seconds: float, step: int) -> float:
        """Return a recent value of rank 0's `seconds`, so that all workers stop at the same step."""
        if self.world_size == 1 or step % _CLOCK_SYNC_INTERVAL_STEPS == 0:
            self._synced_seconds = self.broadcast_scalar(seconds)
        return self._synced_seconds

    def _open_shared_memory(self) -> SharedMemoryAllReduce | None:
        """Return None unless every worker has rank 0's hostname and can see its temporary file."""
        with tempfile.NamedTemporaryFile(prefix="stichos-workers-") as local_file:
            path, hostname = self.broadcast_object((Path(local_file.name), socket.gethostname()))
            if self.all_reduce_scalar(hostname == socket.gethostname() and path.exists()) < self.world_size:
                return None
            shared_memory = SharedMemoryAllReduce(path, self.rank, self.world_size)
            dist.barrier(self._cpu_group)
        return shared_memory


def is_connection_error(error: BaseException) -> bool:
    """Whether `error` is what a collective raises after another worker has exited."""
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower())
