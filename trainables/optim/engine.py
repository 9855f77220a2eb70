"""Accumulates gradients and steps the optimizers without host-device synchronization."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from stichos.trainables.config import Optimizer, Precision
from stichos.trainables.optim.adamw import AdamW
from stichos.trainables.optim.muon import Muon
from stichos.trainables.runtime import devices
from stichos.trainables.runtime.cuda_graphs import CudaGraphCache
from stichos.trainables.runtime.distributed import DistributedContext

# With Muon on the matrices, biases and norm weights would train too slowly at the base learning rate.
_VECTOR_LEARNING_RATE_FACTOR = 5
_INITIAL_LOSS_SCALE, _LOSS_SCALE_DOUBLING_STEPS = 2.0**14, 1000

LossFunction = Callable[..., Tensor]


class TrainingEngine:
    def __init__(
        self,
        model: nn.Module,
        precision: Precision,
        weight_decay: float,
        max_grad_norm: float,
        optimizer: Optimizer = "adamw",
        distributed: DistributedContext | None = None,
        muon_module: nn.Module | None = None,
    ) -> None:
        """Muon updates the linear layers of `muon_module`, which defaults to `model`. It does not suit logit layers."""
        devices.retain_freed_memory()
        self._model, self._max_grad_norm = model, max_grad_norm
        self.graphs, self.distributed = CudaGraphCache(), distributed or DistributedContext()
        parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self._gradient = _allocate_flat_gradient(list(parameters.values()))
        self.device = self._gradient.device
        self.dtype = devices.DTYPES[devices.select_precision(precision, self.device)]
        self.loss_scale = self.make_scalar(_INITIAL_LOSS_SCALE if self.dtype == torch.float16 else 1.0)

        linear_weights = {module.weight for module in (muon_module or model).modules() if isinstance(module, nn.Linear)}
        uses_muon = {name for name in parameters if optimizer == "muon" and parameters[name] in linear_weights}
        muon_matrices, matrices, vectors = (dict[str, Tensor]() for _ in range(3))
        for name, parameter in parameters.items():
            (muon_matrices if name in uses_muon else matrices if parameter.ndim > 1 else vectors)[name] = parameter
        # Muon's matrix products exceed the range of fp16.
        muon_dtype = torch.float32 if self.dtype == torch.float16 else self.dtype
        self._optimizers: list[AdamW | Muon] = [
            AdamW(matrices, weight_decay, 1),
            AdamW(vectors, 0.0, _VECTOR_LEARNING_RATE_FACTOR if muon_matrices else 1),
            Muon(muon_matrices, weight_decay, muon_dtype, self.distributed),
        ]

    def make_scalar(self, value: float) -> Tensor:
        return torch.full((), value, device=self.device)

    def accumulate_gradients(self, loss_fn: LossFunction, inputs: Iterable[np.ndarray], weight: float) -> Tensor:
        """Return `loss_fn(*inputs)`, and add `weight` times its gradient to the model's."""
        tensors = devices.copy_to_device(inputs, self.device)
        return self.graphs.run_function(self._run_backward, loss_fn, self.make_scalar(weight), *tensors)

    def _run_backward(self, loss_fn: LossFunction, weight: Tensor, *inputs: Tensor) -> Tensor:
        with devices.make_autocast(self.device, self.dtype):
            loss = loss_fn(*inputs)
        (loss * weight * self.loss_scale).backward()
        return loss.detach()

    def step(self, learning_rate: float) -> None:
        """Sum the accumulated gradient across workers, clip it, update the parameters, and zero it."""
        if self.distributed.world_size == 1:
            self.graphs.run_function(self._update_parameters, self.make_scalar(learning_rate))
        else:
            self._update_parameters(self.make_scalar(learning_rate))

    def _update_parameters(self, learning_rate: Tensor) -> Tensor:
        self.distributed.all_reduce(self._gradient)
        norm = self._gradient.dot(self._gradient).sqrt() / self.loss_scale
        self._gradient *= (self._max_grad_norm / (norm + 1e-6)).clamp(max=1) / self.loss_scale
        if self.dtype == torch.float16:
            # GradScaler would synchronize to skip Muon's step on an overflow. Use a zero gradient instead.
            self._gradient.masked_fill_(~norm.isfinite(), 0)
            self.loss_scale *= torch.where(norm.isfinite(), 2 ** (1 / _LOSS_SCALE_DOUBLING_STEPS), 0.5)
        for optimizer in self._optimizers:
            optimizer.step(learning_rate)
        self.zero_grad()
        return norm

    def get_flat_gradient(self) -> Tensor:
        """Return this worker's accumulated gradient, unscaled."""
        return self._gradient / self.loss_scale

    def zero_grad(self) -> None:
        self._gradient.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the weights, the loss scale and the optimizer state, keyed by parameter name. Collective."""
        state_dict = self._get_model_state()
        for optimizer in self._optimizers:
            state_dict |= optimizer.state_dict()
        return state_dict

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        for key, tensor in self._get_model_state().items():
            tensor.copy_(state_dict[key])
        for optimizer in self._optimizers:
            optimizer.load_state_dict(state_dict)

    def _get_model_state(self) -> dict[str, Tensor]:
        return self._model.state_dict(prefix="weights/") | {"loss_scale": self.loss_scale}


def _allocate_flat_gradient(parameters: list[nn.Parameter]) -> Tensor:
    """Make every `grad` a view of one tensor, so that all-reduce, clipping and zeroing are one operation each."""
    sizes = [parameter.numel() for parameter in parameters]
    flat_gradient = parameters[0].new_zeros(sum(sizes))
    for parameter, gradient in zip(parameters, flat_gradient.split(sizes), strict=True):
        parameter.grad = gradient.view_as(parameter)
    return flat_gradient
