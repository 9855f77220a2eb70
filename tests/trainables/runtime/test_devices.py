import logging

import pytest
import torch

from stichos.data_prep.errors import InputError
from stichos.trainables.runtime import devices
from stichos.trainables.runtime.devices import describe_device, select_device

CPU = torch.device("cpu")


@pytest.fixture
def unsupported_gpu(monkeypatch):
    """A GPU that the driver lists but torch has no kernels for, such as a V100."""

    def raise_kernel_error(device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore.")

    monkeypatch.setattr(devices, "_count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "_run_kernels", raise_kernel_error)


def test_select_device_auto_falls_back_to_cpu_with_warning(unsupported_gpu, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("stichos"), "propagate", True)
    assert select_device("auto") == CPU
    assert "no kernel image" in caplog.text and "CUDA 12.6" in caplog.text


def test_select_device_rejects_unusable_gpu(unsupported_gpu):
    with pytest.raises(InputError, match=r"device is cuda:0, but torch .* no kernel image .*CUDA 12\.6.*device cpu"):
        select_device("cuda:0")
    assert select_device("cpu") == CPU


def test_select_device_rejects_unknown_name():
    with pytest.raises(InputError, match=r"device is 'gpu'\. Set it to auto, cpu"):
        select_device("gpu")


def test_select_device_reports_torch_error_for_missing_gpu():
    with pytest.raises(InputError, match=r"device is cuda:63, but torch .* cannot use"):
        select_device("cuda:63")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_select_device_auto_prefers_usable_gpu():
    assert describe_device(select_device()) == f"cuda ({torch.cuda.get_device_name()})"
