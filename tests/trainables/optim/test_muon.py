import torch

from stichos.trainables.optim.muon import orthogonalize_matrices


def test_orthogonalize_matrices_equalizes_singular_values_and_preserves_vectors():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, 8, 20), full_matrices=False)
    result = orthogonalize_matrices(left * torch.logspace(-4, -3, 8) @ right)
    rotated = left.mT @ result @ right.mT
    values = rotated.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(rotated, values.diag_embed(), atol=1e-4, rtol=0)
    assert 0.6 < values.min() < values.max() < 1.3
    assert not orthogonalize_matrices(torch.zeros(1, 2, 2)).any()
