"""Weight initialization, which determines how long the loss plateaus at the unigram loss."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stichos.data_prep.tokenization.tokenizer import SPECIAL_TOKENS
from stichos.trainables.data.token_statistics import TokenStatistics
from stichos.trainables.models.roberta import Encoder, MaskedLanguageModel

_WEIGHT_STD = 0.02
# Token and position embeddings need equal L2 norms, or attention loses its initial offset.
_EMBEDDING_NORM = 1.2
_NOISE_FRACTION = 0.1
_FREQUENCY_RANGE_RADIANS = (1.6, 0.2)
# The initial attention logit at a head's offset, for any model size.
_OFFSET_LOGIT = 10


@torch.no_grad()
def init_normal_weights(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.normal_(std=_WEIGHT_STD)
        if isinstance(module, nn.Linear):
            module.bias.zero_()


@torch.no_grad()
def init_neighbour_weights(model: MaskedLanguageModel, statistics: TokenStatistics) -> None:
    """Set the embeddings and the output bias from `statistics`, and make each head attend to one nearby offset."""
    config, first_id = model.encoder.config, len(SPECIAL_TOKENS)
    frequency_count = min(config.hidden_size // 4, config.hidden_size // config.num_attention_heads) // 2
    model.output_bias.copy_(statistics.log_probs)
    model.transform.weight.copy_(torch.eye(config.hidden_size) / 2)
    _init_token_embeddings(model.encoder.words.weight[first_id:, 2 * frequency_count :], statistics.vectors[first_id:])
    if frequency_count:
        _reserve_position_dimensions(model.encoder, 2 * frequency_count)
        _init_attention_offsets(model.encoder, frequency_count)


def _init_token_embeddings(weight: Tensor, vectors: Tensor) -> None:
    """A random rotation spreads `vectors` over all dimensions, and noise separates tokens with equal vectors."""
    vectors = vectors[:, : weight.shape[1]]
    rotation = nn.init.orthogonal_(torch.empty(vectors.shape[1], weight.shape[1]))
    weight.copy_(_EMBEDDING_NORM * (F.normalize(vectors) @ rotation + _NOISE_FRACTION * F.normalize(weight)))


def _reserve_position_dimensions(encoder: Encoder, dimension_count: int) -> None:
    """Reserve the first dimensions for positions, and pass the others through attention with unit gain."""
    hidden_size = encoder.config.hidden_size
    encoder.words.weight[:, :dimension_count] = 0
    for layer in encoder.layers:
        value_weight = layer.get_parameter("qkv.weight")[2 * hidden_size :]
        value_weight.normal_(std=hidden_size**-0.5)[:, :dimension_count] = 0
        layer.get_parameter("attention_out.weight").normal_(std=hidden_size**-0.5)[:dimension_count] = 0


def _init_attention_offsets(encoder: Encoder, frequency_count: int) -> None:
    head_count, hidden_size = encoder.config.num_attention_heads, encoder.config.hidden_size
    dimension_count, weight = 2 * frequency_count, encoder.positions.weight
    frequencies = torch.from_numpy(np.geomspace(*_FREQUENCY_RANGE_RADIANS, frequency_count)).float()
    angles = torch.arange(len(weight))[:, None] * frequencies
    sinusoids = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
    weight.zero_()
    weight[:, :dimension_count] = _EMBEDDING_NORM * F.normalize(sinusoids)
    # After the layer norm, a hidden state's squared norm is `hidden_size`, and the sinusoids contribute half of it.
    gain = (_OFFSET_LOGIT * (hidden_size // head_count) ** 0.5 / (hidden_size / 2)) ** 0.5

    for head in range(head_count):
        offset = (head // 2 + 1) * (1 if head % 2 else -1)
        # `rotation` maps the sinusoids of position i to those of position i + offset.
        cos, sin = (frequencies * offset).cos(), (frequencies * offset).sin()
        rotation = torch.block_diag(*torch.stack([cos, sin, -sin, cos], dim=-1).view(frequency_count, 2, 2))
        for layer in encoder.layers:
            qkv = layer.get_parameter("qkv.weight").view(3, head_count, -1, hidden_size)
            query, key, _ = qkv[:, head, :dimension_count, :dimension_count]
            query += gain * rotation
            key += gain * torch.eye(dimension_count)
