"""The cross-entropy of masked tokens, over the whole vocabulary or with sampled softmax."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stichos.trainables.config import CANDIDATES_PER_TARGET
from stichos.trainables.data.batches import IGNORE_INDEX, Batch
from stichos.trainables.models.roberta import MaskedLanguageModel
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.devices import copy_to_device, make_autocast

_SIZE_MULTIPLE = 1024
# With weights proportional to frequency, rare tokens would almost never be negative samples.
_FREQUENCY_EXPONENT = 0.5
# Smaller probabilities underflow in fp16, and the infinite loss would be reported as divergence.
_MIN_PROBABILITY = 2.0**-24
# Tensor cores need matrix dimensions that are a multiple of this.
_ALIGNMENT = 8


class Candidates(NamedTuple):
    token_ids: np.ndarray
    """Sorted."""
    log_inclusion_probs: np.ndarray
    """Subtracted from the logits, these give the sampled softmax the same optimum as the full one."""


class CandidateSampler:
    def __init__(self, unigram_probs: np.ndarray, expected_target_count: float) -> None:
        self._probs, self._weights = unigram_probs, unigram_probs**_FREQUENCY_EXPONENT
        self._expected_target_count = expected_target_count

    def sample_candidates(self, targets: np.ndarray, rng: np.random.Generator) -> Candidates | None:
        """Extend `targets` by priority sampling (Duffield et al., 2007). None if that exceeds half the vocabulary."""
        unrounded_size = CANDIDATES_PER_TARGET * max(self._expected_target_count, len(targets))
        size = _SIZE_MULTIPLE * max(1, round(unrounded_size / _SIZE_MULTIPLE))
        if 2 * size > len(self._probs):
            return None
        priorities = self._weights / (1 - rng.random(len(self._weights)))
        priorities[targets] = np.inf
        order = np.argpartition(-priorities, size)
        token_ids = np.sort(order[:size])
        sampling_probs = np.minimum(1, self._weights[token_ids] / priorities[order[size]])
        non_target_probs = (1 - self._probs[token_ids]) ** len(targets)
        return Candidates(token_ids, np.log1p(-(1 - sampling_probs) * non_target_probs).astype(np.float32))


class MaskedLmLoss:
    def __init__(self, model: MaskedLanguageModel, engine: TrainingEngine) -> None:
        self._model, self._engine = model, engine

    @torch.no_grad()
    def make_loss_function(self) -> Callable[[Batch], Tensor]:
        """Return a function that sums the cross-entropy over a batch's targets. It is valid until the next step."""
        # With affixes, the output matrix is expensive to build.
        matrix, bias = (tensor.to(self._engine.dtype) for tensor in self._model.get_output_parameters())

        @torch.no_grad()
        def compute_loss(batch: Batch) -> Tensor:
            input_ids, target_indices, targets = copy_to_device(batch.loss_inputs, self._engine.device)
            logits = F.linear(self._compute_features(input_ids, target_indices), matrix, bias)
            return F.cross_entropy(logits.float(), targets, ignore_index=IGNORE_INDEX, reduction="sum")

        return compute_loss

    def accumulate_gradients(self, batch: Batch, weight: float, candidates: Candidates | None = None) -> Tensor:
        """Return the summed cross-entropy, and add `weight` times its gradient to the model's."""
        inputs = copy_to_device([*batch.loss_inputs, *(candidates or ())], self._engine.device)
        return self._engine.graphs.run_function(self._run_backward, self._engine.make_scalar(weight), *inputs)

    def _run_backward(
        self, weight: Tensor, input_ids: Tensor, target_indices: Tensor, targets: Tensor, *candidates: Tensor
    ) -> Tensor:
        candidate_ids, log_inclusion_probs = candidates or (None, None)
        features = self._compute_features(input_ids, target_indices)
        matrix, bias = self._model.get_output_parameters(candidate_ids)
        is_target, columns = targets != IGNORE_INDEX, targets.clamp(min=0)
        if candidate_ids is not None and log_inclusion_probs is not None:
            columns, bias = torch.searchsorted(candidate_ids, columns), bias - log_inclusion_probs
        # The logits' gradient is softmax minus one-hot. Autograd would allocate several more tensors of that size.
        with torch.no_grad():
            cast_matrix, cast_bias = matrix.to(features.dtype), bias.to(features.dtype)
            if padding := -len(matrix) % _ALIGNMENT * matrix.is_cuda:
                cast_matrix = F.pad(cast_matrix, (0, 0, 0, padding))
                cast_bias = F.pad(cast_bias, (0, padding), value=-torch.inf)
            grad_logits = (features @ cast_matrix.T).add_(cast_bias).softmax(-1)
            target_probs = grad_logits.gather(1, columns[:, None])
            grad_logits.scatter_(1, columns[:, None], target_probs - 1)
            scale, target_mask = self._engine.loss_scale * weight, is_target.to(features.dtype)[:, None]
            gradients = (
                (grad_logits @ cast_matrix) * target_mask * scale,
                (grad_logits.T @ (features * target_mask * scale))[: len(matrix)],
                (target_mask.T @ grad_logits)[0, : len(matrix)].float() * scale,
            )
            log_probs = target_probs[:, 0].float().clamp(min=_MIN_PROBABILITY).log()
            if log_inclusion_probs is not None:
                log_probs += log_inclusion_probs[columns]
        torch.autograd.backward((features, matrix, bias), gradients)
        return -(log_probs * is_target).sum()

    def _compute_features(self, input_ids: Tensor, target_indices: Tensor) -> Tensor:
        with make_autocast(self._engine.device, self._engine.dtype):
            return self._model.compute_features(input_ids, target_indices).to(self._engine.dtype)
