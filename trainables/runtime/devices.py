"""Device and precision selection, and memory management. A GPU is usable only if a test kernel runs on it."""

import ctypes
import logging
import platform
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch

from stichos.data_prep.errors import InputError
from stichos.trainables.config import Precision
from stichos.trainables.runtime.threads import start_contention_monitor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MIN_BF16_CAPABILITY = (8, 0)
_DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:[0-9]{1,2})?")
_CUDA_ERRORS = (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError)
# Keyed by a substring of the torch or CUDA error. The first match applies.
_HINTS = {
    "no kernel image": "Install a torch build for this GPU; those for CUDA 12.6 support Pascal and Volta",
    "not compiled with CUDA": "Install a torch build with CUDA",
    "busy or unavailable": "Free the GPU, which may be in exclusive-process mode",
    "out of memory": "Free the GPU's memory",
    "invalid device ordinal": "Use a GPU index that `nvidia-smi` lists",
    "driver": "Install an NVIDIA driver for that CUDA version (580 or later for CUDA 13), or a torch build for yours",
}
_DEFAULT_HINT = "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"

logger = logging.getLogger("stichos")
# Substrings of the errors from torch's CUDA and CPU allocators, cuBLAS, and Ray's memory monitor.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED", "low on memory")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def select_device(name: str = "auto") -> torch.device:
    """`auto` falls back to the CPU. An unusable `cuda` or `cuda:N` raises InputError."""
    if not _DEVICE_PATTERN.fullmatch(name):
        raise InputError(f"device is {name!r}. Set it to auto, cpu, cuda or cuda:N.")
    start_contention_monitor()
    if name == "cpu" or (name == "auto" and not _count_gpus()):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if not (fault := find_gpu_fault(device)):
        return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    if name != "auto":
        raise InputError(f"device is {name}, but {fault}, or use the device cpu.")
    logger.warning("Using the CPU, since %s.", fault)
    return torch.device("cpu")


def find_gpu_fault(device: torch.device) -> str | None:
    """Return the cause and a hint as a sentence fragment, or None if a kernel runs on `device`."""
    with warnings.catch_warnings(action="ignore"):  # torch's warnings duplicate the error.
        try:
            _run_kernels(device)
        except _CUDA_ERRORS as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            hint = next((hint for substring, hint in _HINTS.items() if substring in str(error)), _DEFAULT_HINT)
            return f"torch {torch.__version__} cannot use {_describe_gpu(device)}: {cause}. {hint}"
    return None


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def select_precision(precision: Precision, device: torch.device) -> Precision:
    if precision != "auto":
        return precision
    # Without hardware support, bf16 is emulated and slower than fp16 or fp32.
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= _MIN_BF16_CAPABILITY else "fp16"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


def make_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def _count_gpus() -> int:
    """torch counts through NVML, which works with any driver version. A build without CUDA has no NVML."""
    if not torch.backends.cuda.is_built():
        return len(list(Path("/dev").glob("nvidia[0-9]*")))
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count()


def _run_kernels(device: torch.device) -> None:
    """Run one torch kernel and one cuBLAS kernel, because the two libraries support different GPUs."""
    matrix = torch.ones(8, 8, device=device)
    (matrix @ matrix).sum().item()


def _describe_gpu(device: torch.device) -> str:
    with suppress(*_CUDA_ERRORS):
        properties = torch.cuda.get_device_properties(device)
        return f"the {properties.name} (compute capability {properties.major}.{properties.minor})"
    return "a GPU"


def copy_to_device(arrays: Iterable[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    """Pinned memory makes the copy asynchronous, so the host can prepare the next batch."""
    if device.type != "cuda":
        return list(map(torch.from_numpy, arrays))
    return [torch.from_numpy(array).pin_memory().to(device, non_blocking=True) for array in arrays]


@cache
def retain_freed_memory() -> None:
    """By default glibc unmaps each large freed tensor, so the next step incurs a page fault for each of its pages."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
