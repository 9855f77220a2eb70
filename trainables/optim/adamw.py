"""torch's fused AdamW step. `torch.optim.AdamW` imports the compiler, which costs each worker two seconds."""

from functools import partial

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_fused_adamw = partial(adamw, fused=True, amsgrad=False, maximize=False, beta1=0.9, beta2=0.98, eps=1e-6)


class AdamW:
    """The `grad` tensors of `parameters` must exist and never be replaced."""

    def __init__(self, parameters: dict[str, Tensor], weight_decay: float, learning_rate_factor: float) -> None:
        self._weight_decay, self._learning_rate_factor = weight_decay, learning_rate_factor
        self._names = list(parameters)
        self._weights = [parameter.detach() for parameter in parameters.values()]
        self._gradients = [parameter.grad for parameter in parameters.values() if parameter.grad is not None]
        self._state = {
            "exp_avg": [torch.zeros_like(weight) for weight in self._weights],
            "exp_avg_sq": [torch.zeros_like(weight) for weight in self._weights],
            "step": [weight.new_zeros(()) for weight in self._weights],
        }

    def step(self, learning_rate: Tensor) -> None:
        exp_avgs, exp_avg_sqs, steps = self._state.values()
        lr, decay = learning_rate * self._learning_rate_factor, self._weight_decay
        _fused_adamw(self._weights, self._gradients, exp_avgs, exp_avg_sqs, [], steps, lr=lr, weight_decay=decay)

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"adamw/{name}/{state_name}": tensor
            for state_name, tensors in self._state.items()
            for name, tensor in zip(self._names, tensors, strict=True)
        }

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        for key, tensor in self.state_dict().items():
            tensor.copy_(state_dict[key])
