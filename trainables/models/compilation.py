"""Decides whether to use torch.compile, and applies it."""

import torch

from stichos.trainables.models.roberta import MaskedLanguageModel

# Compilation takes 1-2 minutes and saves up to 5% on a CPU. The CUDA threshold is an estimate.
_BREAK_EVEN_SECONDS = {"cpu": 30 * 60, "cuda": 5 * 60}


def should_compile(training_seconds: float, device: torch.device) -> bool:
    return training_seconds > _BREAK_EVEN_SECONDS[device.type] and _has_compiler(device)


def _has_compiler(device: torch.device) -> bool:
    """False if the host lacks a C++ compiler, the Python headers or a GPU that Triton supports."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(64, device=device))
    except RuntimeError:
        return False
    return True


def compile_layers(model: MaskedLanguageModel) -> None:
    """The layers share their compiled code, so the compile time does not depend on their number."""
    torch.compiler.reset()  # An earlier trial's shapes would count against the recompile limit.
    for layer in model.encoder.layers:
        layer.compile()
