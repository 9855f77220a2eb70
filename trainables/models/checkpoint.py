"""Saves and loads models as standard Hugging Face directories, so every checkpoint is also an export."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from safetensors.torch import load, save
from tokenizers import Tokenizer
from torch import Tensor

from stichos.data_prep.config import Label, Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location, read_json, write_bytes, write_json, write_text
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.tokenization.tokenizer import CLS_ID, MASK_ID, PAD_ID, SEP_ID, SPECIAL_TOKENS, UNK_ID
from stichos.data_prep.versions import check_format_version
from stichos.migrations import migrate_model_metadata
from stichos.trainables.config import MODEL_FILES, LabelPiece
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig, TokenClassifier

FORMAT_VERSION = 2
_SPECIAL_TOKEN_IDS = {"cls": CLS_ID, "eos": SEP_ID, "sep": SEP_ID, "pad": PAD_ID, "unk": UNK_ID, "mask": MASK_ID}
TOKEN_TYPE_KEY = "roberta.embeddings.token_type_embeddings.weight"
_TAGGER_METADATA_KEYS = ("label", "reads_context", "label_piece")
_HUGGINGFACE_RENAMES = {
    r"^encoder\.words": "roberta.embeddings.word_embeddings",
    r"^encoder\.positions": "roberta.embeddings.position_embeddings",
    r"^encoder\.norm": "roberta.embeddings.LayerNorm",
    r"^encoder\.layers": "roberta.encoder.layer",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
    "^transform_norm": "lm_head.layer_norm",
    "^transform": "lm_head.dense",
    "^output_bias": "lm_head.bias",
}


@dataclass(frozen=True)
class TextSettings:
    tokenizer: Tokenizer
    language: Language
    max_length: int
    enclitics: EncliticSplitter = field(default_factory=EncliticSplitter)
    label: Label = "upos"
    reads_context: bool = False
    """Whether a tagger's input packs adjacent sentences into one sequence."""
    label_piece: LabelPiece = "all"
    converted_from: str | None = None
    """The `model_type` of the Hugging Face model that the vocabulary and the initial weights came from."""


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    text_settings: TextSettings
    labels: list[str]
    """Empty for a language model."""
    weights: dict[str, Tensor]
    """Keyed by Hugging Face parameter name."""

    @classmethod
    def from_directory(cls, directory: Location) -> Self:
        for name in MODEL_FILES:
            if not (directory / name).is_file():
                raise InputError(f"{directory} has no {name}. Pass a search's mlm or tagger directory.")
        try:
            config = read_json(directory / "config.json")
            text_settings = _load_text_settings(directory, config)
            id2label = config["id2label"] if "RobertaForTokenClassification" in config["architectures"] else {}
            labels = [id2label[str(index)] for index in range(len(id2label))]
            weights = load((directory / "model.safetensors").read_bytes())
            return cls(ModelConfig.from_dict(config), text_settings, labels, weights)
        except InputError:
            raise
        except Exception as error:  # `tokenizers` raises the base class.
            raise InputError(f"{directory} is damaged ({error}). Restore it from a copy.") from error

    def load_weights[Module: torch.nn.Module](self, module: Module, prefix: str = "") -> Module:
        """Load the weights into `module`, and return it. For an encoder, pass `prefix="encoder."`."""
        state_dict = {
            name: torch.cat([self.weights[key] for key in get_huggingface_keys(prefix + name)])
            for name in module.state_dict()
        }
        # Stichos saves a zero token type embedding, but training with transformers would change it.
        state_dict["encoder.positions.weight".removeprefix(prefix)] += self.weights[TOKEN_TYPE_KEY]
        module.load_state_dict(state_dict)
        return module


def _load_text_settings(directory: Location, config: dict[str, Any]) -> TextSettings:
    if "stichos" not in config:
        raise InputError(f"{directory}/config.json has no `stichos` key. Pass a search's mlm or tagger directory.")
    metadata = migrate_model_metadata(config["stichos"])
    check_format_version(directory, metadata["format_version"], FORMAT_VERSION)
    return TextSettings(
        Tokenizer.from_buffer((directory / "tokenizer.json").read_bytes()),
        metadata["language"],
        read_json(directory / "tokenizer_config.json")["model_max_length"],
        EncliticSplitter(**metadata.get("enclitics", {})),
        **{key: metadata[key] for key in (*_TAGGER_METADATA_KEYS, "converted_from") if key in metadata},
    )


def get_huggingface_keys(name: str) -> list[str]:
    """Return the Hugging Face names of the parameter `name`: three for the fused query, key and value."""
    for pattern, replacement in _HUGGINGFACE_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    if "qkv" in name:
        return [name.replace("qkv", f"attention.self.{projection}") for projection in ("query", "key", "value")]
    return [name]


def save_checkpoint(model: MaskedLanguageModel | TokenClassifier, settings: TextSettings, directory: Location) -> None:
    """Saving to the same `directory` again replaces the weights atomically."""
    weights = {TOKEN_TYPE_KEY: torch.zeros(1, model.encoder.config.hidden_size)}
    for name, weight in model.export_state_dict().items():
        keys = get_huggingface_keys(name)
        weights |= dict(zip(keys, weight.to("cpu", copy=True).chunk(len(keys)), strict=True))
    tokenizer_config = {
        # RobertaTokenizer would rebuild the tokenizer without its normalizer.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": settings.max_length,
        "model_input_names": ["input_ids", "attention_mask"],
        "bos_token": SPECIAL_TOKENS[CLS_ID],
        **{f"{role}_token": SPECIAL_TOKENS[token_id] for role, token_id in _SPECIAL_TOKEN_IDS.items()},
    }
    write_json(directory / "config.json", _build_config_json(model, settings))
    write_json(directory / "tokenizer_config.json", tokenizer_config)
    write_text(directory / "tokenizer.json", settings.tokenizer.to_str())
    write_bytes(directory / "model.safetensors", save(weights, metadata={"format": "pt"}))


def _build_config_json(model: MaskedLanguageModel | TokenClassifier, settings: TextSettings) -> dict[str, Any]:
    metadata = {"format_version": FORMAT_VERSION, "language": settings.language}
    config: dict[str, Any] = asdict(model.encoder.config) | {
        "model_type": "roberta",
        "architectures": ["RobertaForMaskedLM"],
        "dtype": "float32",
        "type_vocab_size": 1,
        "bos_token_id": CLS_ID,
        "pad_token_id": PAD_ID,
        "eos_token_id": SEP_ID,
        "stichos": metadata | {"converted_from": settings.converted_from},
    }
    if isinstance(model, TokenClassifier):
        config["architectures"] = ["RobertaForTokenClassification"]
        config["stichos"]["enclitics"] = asdict(settings.enclitics)
        config["stichos"] |= {key: getattr(settings, key) for key in _TAGGER_METADATA_KEYS}
        config["classifier_dropout"] = model.dropout.p
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: index for index, label in enumerate(model.labels)}
    return config
