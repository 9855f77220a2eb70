"""Muon (Jordan et al., 2024): momentum, orthogonalized so that all its singular values are near 1.

`torch.optim.Muon` always uses bf16, processes one matrix at a time, and would repeat the work on every worker.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from stichos.trainables.runtime.distributed import DistributedContext

_MOMENTUM = 0.9
# The published polynomial coefficients, which multiply small singular values by 3.4 per iteration.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 3
# The RMS of an update, in units of the learning rate. AdamW's is about 0.2.
_UPDATE_RMS = 0.8


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Apply the Newton-Schulz iteration to a stack of matrices with no more rows than columns."""
    tiny = torch.finfo(matrices.dtype).tiny
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=tiny)
    for iteration in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        if iteration == 0:
            # The Gram matrix's norm bounds the largest singular value more tightly, which saves iterations.
            bound = torch.linalg.matrix_norm(gram, keepdim=True).clamp(min=tiny)
            matrices, gram = matrices / bound.sqrt(), gram / bound
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrices, beta=_LINEAR)
    return matrices


class _Matrix(NamedTuple):
    state_key: str
    weight: Tensor
    gradient: Tensor


class _MatrixStack:
    """Matrices of one shape. Each worker computes the updates of its `shard`, and leaves the others at zero."""

    def __init__(self, matrices: list[_Matrix], dtype: torch.dtype, shard: slice) -> None:
        self.matrices, self.shard = matrices, shard
        self.updates = matrices[0].weight.new_zeros(len(matrices), *matrices[0].weight.shape, dtype=dtype)
        self.momentum = torch.zeros(self.updates[shard].shape, device=self.updates.device)

    def compute_local_updates(self) -> None:
        self.updates.zero_()
        if local_matrices := self.matrices[self.shard]:
            gradients = torch.stack([matrix.gradient for matrix in local_matrices])
            self.momentum.lerp_(gradients, 1 - _MOMENTUM)
            directions = gradients.lerp_(self.momentum, _MOMENTUM).to(self.updates.dtype)
            self.updates[self.shard] = orthogonalize_matrices(directions)


class Muon:
    """The `grad` tensors of `parameters` must exist and never be replaced."""

    def __init__(
        self, parameters: dict[str, Tensor], weight_decay: float, dtype: torch.dtype, distributed: DistributedContext
    ) -> None:
        self._weight_decay, self._distributed = weight_decay, distributed
        matrices_by_shape = defaultdict(list)
        for name, parameter in parameters.items():
            assert parameter.grad is not None
            pairs = zip(_split_matrix(name, parameter.detach()), _split_matrix(name, parameter.grad), strict=True)
            for index, (weight, grad) in enumerate(pairs):
                matrices_by_shape[weight.shape].append(_Matrix(f"muon/{name}/momentum_buffer.{index}", weight, grad))
        shard = slice(distributed.rank, None, distributed.world_size)
        self._stacks = [_MatrixStack(matrices, dtype, shard) for matrices in matrices_by_shape.values()]

    def step(self, learning_rate: Tensor) -> None:
        decay = 1 - learning_rate * self._weight_decay
        for stack in self._stacks:
            stack.compute_local_updates()
        for stack in self._stacks:
            self._distributed.all_reduce(stack.updates)
            step_size = learning_rate * _UPDATE_RMS * stack.updates.shape[-1] ** 0.5
            for matrix, update in zip(stack.matrices, stack.updates, strict=True):
                matrix.weight.mul_(decay).addcmul_(update, step_size, value=-1)

    def state_dict(self) -> dict[str, Tensor]:
        """Gather the momentum buffers of all workers, so that any world size can load them. Collective."""
        state_dict: dict[str, Tensor] = {}
        for stack in self._stacks:
            momentum = torch.zeros_like(stack.updates, dtype=torch.float32)
            momentum[stack.shard] = stack.momentum
            self._distributed.all_reduce(momentum)
            state_dict.update(zip((matrix.state_key for matrix in stack.matrices), momentum, strict=True))
        return state_dict

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        for stack in self._stacks:
            for matrix, momentum in zip(stack.matrices[stack.shard], stack.momentum, strict=True):
                momentum.copy_(state_dict[matrix.state_key])


def _split_matrix(name: str, matrix: Tensor) -> list[Tensor]:
    """Return views with no more rows than columns: three for a fused query, key and value weight, otherwise one."""
    chunks = matrix.chunk(3 if name.endswith("qkv.weight") else 1)
    return [chunk.T if len(chunk) > chunk.shape[1] else chunk for chunk in chunks]
