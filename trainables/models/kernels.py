"""The fastest implementation of attention and dropout for each device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

_HEAD_SIZE_MULTIPLE = 8
# Only cuDNN's flash kernel accepts a mask. It is compiled per shape, which short sequences do not amortize.
_MIN_FLASH_LENGTH = 256
_DEFAULT_BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_INT16_RANGE = 2**16


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    if not probability or not values.is_cpu or torch.compiler.is_compiling():
        return F.dropout(values, probability) if probability else values
    # torch's CPU kernel draws one random number per element. Here one int64 covers four elements.
    samples = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    keep_mask = samples[: values.numel()].view(values.shape) >= int(probability * _INT16_RANGE) - _INT16_RANGE // 2
    return values * keep_mask.view(torch.uint8).to(values.dtype) / (1 - probability)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p if self.training else 0.0)


def compute_attention(query: Tensor, key: Tensor, value: Tensor, padding_bias: Tensor, dropout_p: float) -> Tensor:
    """`padding_bias` has the shape (batch, 1, 1, length), and the other tensors (batch, heads, length, head size)."""
    padding_bias = padding_bias.to(query.dtype)
    if not query.is_cpu:
        return compute_gpu_attention(query, key, value, padding_bias, dropout_p)
    if query.dtype == torch.bfloat16:
        # In bf16, SDPA's CPU kernel is several times slower than explicit matrix products.
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        with torch.no_grad():  # Adding a constant changes no gradient, and autograd would copy `scores`.
            scores += padding_bias
        return apply_dropout(scores.softmax(-1), dropout_p) @ value
    return F.scaled_dot_product_attention(query, key, value, padding_bias, dropout_p)


def compute_gpu_attention(query: Tensor, key: Tensor, value: Tensor, padding_bias: Tensor, dropout_p: float) -> Tensor:
    """Zero-pads the heads to a size that the fused kernels support."""
    length, head_size = query.shape[-2:]
    if padding := -head_size % _HEAD_SIZE_MULTIPLE:
        query, key, value = (F.pad(tensor, (0, padding)) for tensor in (query, key, value))
    backends = [SDPBackend.CUDNN_ATTENTION, *_DEFAULT_BACKENDS] if length >= _MIN_FLASH_LENGTH else _DEFAULT_BACKENDS
    with sdpa_kernel(backends, set_priority=True):
        output = F.scaled_dot_product_attention(query, key, value, padding_bias, dropout_p, scale=head_size**-0.5)
    return output[..., :head_size]
