from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stichos.trainables.runtime import distributed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shared_memory_all_reduce_sums_tensors_larger_than_slot(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(distributed, "_SLOT_BYTES", 64)
    tensors = torch.arange(3 * 65).remainder(50).to(dtype).view(3, 5, 13)
    expected = tensors.sum(0).expand_as(tensors)
    workers = [distributed.SharedMemoryAllReduce(tmp_path / "memory", rank, 3) for rank in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(distributed.SharedMemoryAllReduce.all_reduce, workers, tensors))
    assert torch.equal(tensors, expected)
