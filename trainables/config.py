"""The configuration of pretraining and fine-tuning. Does not import torch."""

import math
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from stichos.data_prep.config import ConfigSection, Label

Activation = Literal["gelu", "gelu_new", "relu", "silu"]
Optimizer = Literal["muon", "adamw"]
LabelPiece = Literal["last", "all"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

MODEL_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")
# RoBERTa's position ids start at 2.
POSITION_OFFSET = 2
# Pretrained weights determine these keys, so continued training cannot change them.
ARCHITECTURE_KEYS = (
    "num_hidden_layers",
    "num_attention_heads",
    "hidden_size",
    "intermediate_size",
    "hidden_act",
    "layer_norm_eps",
    "max_position_embeddings",
)
SNAPSHOT_INTERVAL_SECONDS = 120
# Sampled softmax scores about this many tokens per target.
CANDIDATES_PER_TARGET = 2
SAMPLED_VALIDATION_TOKENS = 7500
# The size of the affix table relative to the vocabulary, which is typical of Greek and Latin.
AFFIX_TABLE_FRACTION = 0.3
_TARGET_TRAINED_WORDS, _MIN_EPOCHS, _MAX_EPOCHS = 1_500_000, 3, 15
_MAX_SMALL_TREEBANK_WORDS = 50_000


def get_source_model_type(model_config: dict[str, Any]) -> str | None:
    """Return the Hugging Face `model_type` that a Stichos model was converted from, given its config.json."""
    return model_config["stichos"].get("converted_from")


class Budget(ConfigSection):
    """Training ends at the first limit that is reached."""

    tokens: int | None = Field(None, ge=1, description="Training tokens, excluding padding.")
    epochs: float | None = Field(None, gt=0, description="Passes over the training split.")
    minutes: float | None = Field(None, gt=0, description="Training time.")

    @field_validator("tokens", mode="before")
    @classmethod
    def _parse_exponent(cls, tokens: object) -> object:
        return float(tokens) if isinstance(tokens, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d+", tokens) else tokens

    @model_validator(mode="after")
    def _require_limit(self) -> Self:
        if not (self.tokens or self.epochs or self.minutes):
            raise ValueError("no limit is set; set tokens, epochs or minutes")
        return self

    def get_token_limit(self, tokens_per_epoch: int) -> float:
        return min(self.tokens or math.inf, (self.epochs or math.inf) * tokens_per_epoch)


class PretrainConfig(ConfigSection):
    num_hidden_layers: int = Field(3, ge=1, le=96, description="Encoder layers.")
    num_attention_heads: int = Field(4, ge=1, le=256, description="Attention heads per layer.")
    hidden_size: int = Field(192, ge=1, le=16384, description="Rounded to a multiple of num_attention_heads.")
    intermediate_size: int | None = Field(None, ge=1, description="Feed-forward size. Unset: by the ratio below.")
    intermediate_ratio: int = Field(4, ge=1, le=16, description="The feed-forward size as a multiple of hidden_size.")
    hidden_act: Activation = Field("gelu", description="The feed-forward activation.")
    hidden_dropout_prob: float = Field(0.0, ge=0, lt=1, description="Dropout on embeddings and layer outputs.")
    attention_probs_dropout_prob: float = Field(0.0, ge=0, lt=1, description="Dropout on attention weights.")
    layer_norm_eps: float = Field(1e-5, gt=0, description="Epsilon of the layer norms.")
    max_length: int = Field(64, ge=8, le=8192, description="Sequence length, including two special tokens.")
    max_position_embeddings: int | None = Field(None, ge=1, description="Raised to at least max_length + 2.")
    init: Literal["neighbour", "normal"] = Field("neighbour", description="Initialization. `normal` is RoBERTa's.")
    affixes: bool = Field(False, description="Share embeddings between tokens with a common prefix or suffix.")

    sampled_softmax: bool = Field(False, description="Compute each step's softmax over a sample of the vocabulary.")
    mask_prob: float = Field(0.3, gt=0, lt=1, description="The fraction of tokens masked in training.")
    objective: Literal["roberta", "thesis"] = Field("roberta", description="`thesis` has a loss at every position.")
    batch_size: int = Field(32, ge=1, description="Sequences per step, over all workers.")
    micro_batch_size: int | None = Field(None, ge=1, description="Sequences per forward pass. Unset: all that fit.")
    optimizer: Optimizer = Field("muon", description="For the linear layers' weights. Other parameters use AdamW.")
    learning_rate: float = Field(1e-3, gt=0, description="The peak learning rate.")
    weight_decay: float = Field(0.01, ge=0, description="Decoupled weight decay, on matrices only.")
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    warmup_steps: int = Field(20, ge=0, description="Steps of linear learning-rate warmup.")
    scheduler: Literal["decay", "constant"] = Field("decay", description="The final training's schedule after warmup.")
    scheduler_patience: int | None = Field(None, ge=0, description="Plateau checks without improvement to tolerate.")
    scheduler_interval: int = Field(1, ge=1, description="Steps between plateau checks.")
    scheduler_factor: float = Field(0.1, gt=0, lt=1, description="Multiplies the learning rate on a plateau.")
    precision: Precision = Field("auto", description="`auto` selects by hardware support.")
    compile: bool | None = Field(None, description="Use torch.compile. Unset: if the run amortizes the compile time.")

    def resolve_defaults(self) -> "PretrainConfig":
        """Return a copy with the sizes that the model is built with."""
        hidden_size = self.num_attention_heads * max(1, round(self.hidden_size / self.num_attention_heads))
        sizes = {
            "hidden_size": hidden_size,
            "intermediate_size": self.intermediate_size or self.intermediate_ratio * hidden_size,
            "max_position_embeddings": max(self.max_position_embeddings or 0, self.max_length + POSITION_OFFSET),
        }
        return self.model_copy(update=sizes)


class TaggerConfig(ConfigSection):
    label: Label = Field("upos", description="The column to predict. UPOS is predicted with either of the others.")
    epochs: int | None = Field(None, ge=1, description="Passes over the train split. Unset: by treebank size.")
    patience: int | None = Field(None, ge=1, description="Stop after this many epochs without improvement on dev.")
    batch_size: int | None = Field(None, ge=1, description="Sequences per step. Unset: by treebank size.")
    optimizer: Optimizer | None = Field(None, description="Unset: Muon, or AdamW for a converted model.")
    learning_rate: float | None = Field(None, gt=0, description="The peak learning rate. Unset: by model size.")
    weight_decay: float = Field(0.01, ge=0, description="Decoupled weight decay, on matrices only.")
    hidden_dropout_prob: float | None = Field(None, ge=0, lt=1, description="Unset: by treebank size.")
    classifier_dropout: float = Field(0.1, ge=0, lt=1, description="Dropout before the classifier.")
    bpe_dropout: float = Field(0.05, ge=0, lt=1, description="The probability of undoing a BPE merge in training.")
    affixes: bool = Field(True, description="Share embeddings between tokens with a common prefix or suffix.")
    paradigms: bool | None = Field(None, description="Embed the other suffixes of a stem. Unset: by treebank size.")
    affix_dropout: float = Field(0.3, ge=0, lt=1, description="The probability of dropping each affix of a token.")
    token_dropout: float | None = Field(None, ge=0, lt=1, description="The probability of embedding only the affixes.")
    train_embeddings: bool = Field(False, description="Unfreeze the token embeddings.")
    self_training: float = Field(0.0, ge=0, le=100, description="Unlabeled corpus words per treebank word.")
    label_piece: LabelPiece = Field("last", description="The subwords that determine a word's class.")
    morphology_weight: float = Field(0.3, ge=0, description="The weight of the auxiliary loss on FEATS.")
    context: bool = Field(True, description="Pack adjacent sentences into one sequence.")
    precision: Precision = Field("auto", description="`auto` selects by hardware support.")

    def resolve_defaults(self, hidden_size: int, is_converted: bool, train_words: int) -> "TaggerConfig":
        """Return a copy with the unset fields derived from the model and the treebank's word count, `train_words`."""
        # Weights pretrained with Muon are several times as large as with AdamW, so they need a higher learning rate.
        learning_rate = 5e-5 * 768 / hidden_size if is_converted else 1.5e-3 * min(1, 256 / hidden_size)
        is_small = train_words < _MAX_SMALL_TREEBANK_WORDS
        max_epochs = _MAX_EPOCHS * (2 if self.self_training else 1)
        defaults = {
            "optimizer": "adamw" if is_converted else "muon",
            "learning_rate": float(f"{learning_rate:.2g}"),
            "epochs": min(max(round(_TARGET_TRAINED_WORDS / train_words), _MIN_EPOCHS), max_epochs),
            "paradigms": is_small,
            "batch_size": 16 if is_small else 32,
            "hidden_dropout_prob": 0.05 if is_converted else 0.2 if is_small else 0.1,
            # At a converted model's low learning rate, affix embeddings train too little to replace a token's.
            "token_dropout": 0.0 if is_converted else 0.2 if is_small else 0.1,
        }
        return TaggerConfig(**defaults | self.model_dump(include=set(TaggerConfig.model_fields), exclude_none=True))
