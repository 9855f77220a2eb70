"""RoBERTa, with outputs only at the target positions. Module attribute names are stored as snapshot keys."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stichos.data_prep.tokenization.tokenizer import PAD_ID
from stichos.trainables.config import POSITION_OFFSET
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.kernels import Dropout, compute_attention

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


@dataclass(frozen=True)
class ModelConfig:
    """A subset of the fields of `transformers.RobertaConfig`."""

    vocab_size: int
    num_hidden_layers: int
    num_attention_heads: int
    hidden_size: int
    intermediate_size: int
    hidden_act: str
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float
    max_position_embeddings: int
    layer_norm_eps: float

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls)})


def _apply_autocast_dtype(hidden: Tensor) -> Tensor:
    """Autocast leaves a layer norm's output in fp32, which doubles the memory traffic."""
    device_type = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else hidden


class EncoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self._head_size = config.hidden_size // config.num_attention_heads
        self.qkv = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.attention_out = nn.Linear(config.hidden_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.expand = nn.Linear(config.hidden_size, config.intermediate_size)
        self.contract = nn.Linear(config.intermediate_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, hidden: Tensor, padding_bias: Tensor, target_indices: Tensor | None) -> Tensor:
        batch_size, length = padding_bias.shape[0], padding_bias.shape[-1]
        qkv = self.qkv(hidden).view(batch_size, length, 3, self.config.num_attention_heads, self._head_size)
        query, key, value = (projection.transpose(1, 2) for projection in qkv.unbind(2))
        dropout_p = self.config.attention_probs_dropout_prob if self.training else 0.0
        context = compute_attention(query, key, value, padding_bias, dropout_p).transpose(1, 2).reshape(hidden.shape)
        if target_indices is not None:
            hidden, context = hidden.index_select(0, target_indices), context.index_select(0, target_indices)
        hidden = _apply_autocast_dtype(self.attention_norm(hidden + self.dropout(self.attention_out(context))))
        intermediate = _ACTIVATIONS[self.config.hidden_act](self.expand(hidden))
        return _apply_autocast_dtype(self.output_norm(hidden + self.dropout(self.contract(intermediate))))


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, PAD_ID)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.num_hidden_layers))

    def embed_tokens(self, input_ids: Tensor) -> Tensor:
        # A sparse gradient saves a pass over the whole table on a CPU. On a GPU, its size would need a synchronization.
        return F.embedding(input_ids, self.words.weight, PAD_ID, sparse=input_ids.is_cpu)

    def forward(self, input_ids: Tensor, target_indices: Tensor, inputs_embeds: Tensor) -> Tensor:
        """Return the last hidden states at `target_indices`, which index the flattened, right-padded `input_ids`."""
        position_embeds = self.positions.weight[POSITION_OFFSET : POSITION_OFFSET + input_ids.shape[1]]
        hidden = self.dropout(_apply_autocast_dtype(self.norm(inputs_embeds + position_embeds).flatten(0, 1)))
        padding_bias = torch.where(input_ids == PAD_ID, -torch.inf, 0.0)[:, None, None, :]
        for layer in self.layers:
            hidden = layer(hidden, padding_bias, target_indices if layer is self.layers[-1] else None)
        return hidden


class MaskedLanguageModel(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.transform = nn.Linear(config.hidden_size, config.hidden_size)
        self.transform_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.affixes: AffixEmbedding | None = None

    def forward(self, input_ids: Tensor, target_indices: Tensor) -> Tensor:
        return F.linear(self.compute_features(input_ids, target_indices), *self.get_output_parameters())

    def compute_features(self, input_ids: Tensor, target_indices: Tensor) -> Tensor:
        hidden = self.encoder(input_ids, target_indices, self._embed_tokens(input_ids))
        return self.transform_norm(F.gelu(self.transform(hidden)))

    def get_output_parameters(self, token_ids: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the tied output weight and the bias for `token_ids`, or for the whole vocabulary."""
        if token_ids is not None:
            return self._embed_tokens(token_ids), self.output_bias.index_select(0, token_ids)
        weight = self.encoder.words.weight
        return weight + self.affixes.embed_vocabulary() if self.affixes else weight, self.output_bias

    def export_state_dict(self) -> dict[str, Tensor]:
        """Return the state dict of a standard RoBERTa, with the affix embeddings merged into the token embeddings."""
        state_dict = {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("affixes.")}
        return state_dict | {"encoder.words.weight": self.get_output_parameters()[0].detach()}

    def _embed_tokens(self, input_ids: Tensor) -> Tensor:
        embeddings = self.encoder.embed_tokens(input_ids)
        return embeddings + self.affixes(input_ids) if self.affixes else embeddings


class TokenClassifier(nn.Module):
    def __init__(self, config: ModelConfig, labels: list[str], dropout: float = 0.0) -> None:
        super().__init__()
        self.labels = labels
        self.encoder = Encoder(config)
        self.dropout = Dropout(dropout)
        self.classifier = nn.Linear(config.hidden_size, len(labels))

    def forward(self, input_ids: Tensor, target_indices: Tensor) -> Tensor:
        hidden = self.encoder(input_ids, target_indices, self.encoder.embed_tokens(input_ids))
        return self.classifier(self.dropout(hidden))

    def export_state_dict(self) -> dict[str, Tensor]:
        return self.state_dict()
