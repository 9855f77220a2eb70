"""Fits the cost model to a few timed steps on the worker's hardware."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stichos.search.config.schema import Config
from stichos.search.planning.cost import CostModel, count_step_work
from stichos.trainables.config import PretrainConfig

# Layers, hidden size and batch size. The first shapes separate the kinds of work, and the others saturate a GPU.
_SHAPES = ((6, 64, 4), (2, 96, 48), (2, 256, 16), (4, 256, 128), (8, 512, 128), (8, 512, 512))
_MIN_SHAPE_COUNT = 3
_MAX_PREDICTED_STEP_SECONDS = 0.4


def measure_cost_model(config: Config, vocab_size: int, time_step: Callable[[PretrainConfig, int], float]) -> CostModel:
    """`time_step` returns the seconds per step of a setting and a vocabulary size."""
    work, seconds = list[np.ndarray](), list[float]()
    for index, (layer_count, hidden_size, batch_size) in enumerate(_SHAPES):
        shape: dict[str, Any] = {
            "num_hidden_layers": layer_count,
            "hidden_size": hidden_size,
            "intermediate_size": None,
        }
        shape |= {"num_attention_heads": 4, "max_length": 64, "batch_size": batch_size}
        trial_config = config.build_trial_config(shape)
        params = trial_config.model_dump()
        if index >= _MIN_SHAPE_COUNT:
            predicted_seconds = CostModel.from_timings(work, seconds).predict_step_seconds(params, vocab_size)
            if predicted_seconds > _MAX_PREDICTED_STEP_SECONDS:
                break
        work.append(count_step_work(params, vocab_size))
        seconds.append(time_step(trial_config, vocab_size))
    return CostModel.from_timings(work, seconds)
