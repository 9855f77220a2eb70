"""The GPU benchmark's precision check, run on the CPU."""

import torch

from benchmarks.training.gpu import measure_precision_errors
from stichos.trainables.config import PretrainConfig


def test_measure_precision_errors_distinguishes_bf16_from_fp32():
    def measure_errors(precision):
        config = PretrainConfig(num_hidden_layers=2, hidden_size=32, precision=precision)
        return measure_precision_errors(config, torch.device("cpu"), is_compiled=False)

    _, bf16_gradient_error = measure_errors("bf16")
    assert max(measure_errors("fp32")) < 1e-5 < bf16_gradient_error < 0.05
