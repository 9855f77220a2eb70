"""Predicts the duration and the memory of training from a model's shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stichos.search.config.space import Params
from stichos.trainables.config import AFFIX_TABLE_FRACTION, CANDIDATES_PER_TARGET

_MIN_CANDIDATES = 1024
# Sequences hold whole sentences, so they are shorter than max_length.
_TOKENS_PER_POSITION = 0.8


def count_layer_parameters(params: Params) -> float:
    """The weights of the encoder layers. Like the other functions here, it also takes arrays of settings."""
    width = params["hidden_size"]
    return params["num_hidden_layers"] * width * (4 * width + 2 * params["intermediate_size"])


def count_parameters(params: Params, vocab_size: int) -> int:
    """The parameters of the exported language model, whose output matrix is its embedding matrix."""
    width, layer_count = params["hidden_size"], params["num_hidden_layers"]
    embeddings = (vocab_size + params["max_position_embeddings"] + 3) * width
    layer_vectors = layer_count * (9 * width + params["intermediate_size"])
    return int(embeddings + count_layer_parameters(params) + layer_vectors + width * (width + 3) + vocab_size)


def get_tokens_per_step(params: Params) -> float:
    return params["batch_size"] * params["max_length"] * _TOKENS_PER_POSITION


def count_step_work(params: Params, vocab_size: int) -> np.ndarray:
    """Return a step's layers, matrix FLOPs, activation elements and parameters, as the last axis."""
    layer_count, width, inner = params["num_hidden_layers"], params["hidden_size"], params["intermediate_size"]
    length, mask_prob = params["max_length"], params["mask_prob"]
    positions = params["batch_size"] * length
    targets = positions * mask_prob
    sample_size = np.maximum(_MIN_CANDIDATES, CANDIDATES_PER_TARGET * targets)
    logits = targets * np.where(params["sampled_softmax"] & (2 * sample_size <= vocab_size), sample_size, vocab_size)
    weights = count_layer_parameters(params)
    # The last layer's output projection and feed-forward run on targets only.
    skipped_weights = (1 - mask_prob) * width * (width + 2 * inner)
    flops = 6 * positions * (weights - skipped_weights + 2 * layer_count * length * width) + 6 * logits * width
    flops = flops + (params["optimizer"] == "muon") * 16 * weights * width
    row_size = (
        width * (6 + 4 * (params["hidden_dropout_prob"] > 0)) + 2 * inner + params["num_attention_heads"] * length
    )
    activations = positions * (layer_count * row_size + 10 * params["affixes"] * width) + logits
    parameters = weights + vocab_size * width * (1 + AFFIX_TABLE_FRACTION * params["affixes"])
    return np.stack(np.broadcast_arrays(layer_count + 2, flops, activations, parameters), axis=-1)


@dataclass(frozen=True)
class CostModel:
    seconds_per_unit: tuple[float, ...]
    """The cost of each kind of work in `count_step_work`."""

    @classmethod
    def from_timings(cls, work: Sequence[np.ndarray], seconds: Sequence[float]) -> Self:
        """Minimize the relative error. Costs that the timings cannot separate keep the reference CPU's proportions."""
        from scipy.optimize import nnls

        reference = np.array(REFERENCE_CPU.seconds_per_unit)
        rows = np.array(work) * reference / np.array(seconds)[:, None]
        speed_ratio = 1 / rows.sum(1).max()
        prior_rows = np.eye(len(reference)) * 0.05 / max(speed_ratio, 1 / rows.sum(1).min())
        factors, _ = nnls(np.vstack([rows, prior_rows]), np.append(np.ones(len(rows)), prior_rows.sum(1) * speed_ratio))
        return cls(tuple((factors * reference).tolist()))

    def predict_step_seconds(self, params: Params, vocab_size: int) -> np.ndarray:
        return count_step_work(params, vocab_size) @ self.seconds_per_unit

    def predict_tokens_per_second(self, params: Params, vocab_size: int) -> np.ndarray:
        return get_tokens_per_step(params) / self.predict_step_seconds(params, vocab_size)


# Two cores of a Xeon at 2.0 GHz, in fp32.
REFERENCE_CPU = CostModel((3.9e-3, 6.6e-12, 3.3e-9, 6.2e-9))
