import pytest
import torch

from stichos.trainables.models.kernels import apply_dropout


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_apply_dropout_drops_uniformly_and_preserves_mean(probability):
    torch.manual_seed(0)
    values = torch.ones(50_001, 4, requires_grad=True)
    output = apply_dropout(values, probability)
    assert (output == 0).float().mean(0).tolist() == pytest.approx([probability] * 4, abs=0.01)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    output.sum().backward()
    torch.testing.assert_close(values.grad, output)
