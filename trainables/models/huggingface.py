"""Loads Hugging Face models without remote code or pickles, and converts RoBERTa and BERT to Stichos checkpoints.

In each function, `name` is the user's name for the model in `directory`, for error messages.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.tokenization.tokenizer import convert_external_tokenizer
from stichos.trainables.config import POSITION_OFFSET, Activation
from stichos.trainables.models.checkpoint import TOKEN_TYPE_KEY, Checkpoint, TextSettings, save_checkpoint
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig

_ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
_SUPPORTED_TYPES = (*_ROBERTA_TYPES, "bert", "distilbert")
_ROBERTA_RENAMES = {
    r"^(distil)?bert\.": "roberta.",
    r"^(cls\.predictions\.transform\.dense|vocab_transform)": "lm_head.dense",
    r"^(cls\.predictions\.transform\.LayerNorm|vocab_layer_norm)": "lm_head.layer_norm",
    r"^(cls\.predictions|vocab_projector)\.bias": "lm_head.bias",
    r"\.transformer\.": ".encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}
_WORD_KEY, _POSITION_KEY = (f"roberta.embeddings.{kind}_embeddings.weight" for kind in ("word", "position"))
_MAX_POSITIONS = 512


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers raises many unrelated exception types.
        raise InputError(f"{name} cannot be loaded: {str(error).partition(chr(10))[0]} Check its files.") from error


def load_huggingface_model(name: str, directory: Path) -> tuple[Any, Any, list[str]]:
    """Return the model, its tokenizer, and the keys missing from its weights."""
    if not any(directory.glob("model*.safetensors")):
        raise InputError(
            f"{name} has no model.safetensors, and pickled weights are not read. "
            "If you trust them, load the model in transformers and call save_pretrained."
        )
    with _translate_errors(name):
        model, loading_info = AutoModelForMaskedLM.from_pretrained(
            directory, use_safetensors=True, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    if tokenizer.mask_token_id is None or not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer with a mask token. Add the tokenizer files to its directory.")
    if (max_id := max(tokenizer.get_vocab().values())) >= (vocab_size := model.config.vocab_size):
        raise InputError(f"{name} has vocab_size={vocab_size} but token ids up to {max_id}. Use its own tokenizer.")
    return model, tokenizer, sorted(loading_info["missing_keys"])


def check_missing_keys(name: str, missing_keys: list[str]) -> None:
    if missing_keys:
        raise InputError(f"{name} lacks weights such as {missing_keys[0]}. Use a complete masked language model.")


def convert_model(name: str, directory: Path, language: Language, output_directory: Location) -> None:
    model, tokenizer = _load_supported_model(name, directory)
    special_ids = {role: getattr(tokenizer, f"{role}_token_id") for role in ("cls", "pad", "sep", "unk", "mask")}
    if missing_roles := [role for role, token_id in special_ids.items() if token_id is None]:
        raise InputError(f"{name} has a tokenizer with {missing_roles[0]}_token=None. Use another model.")
    native_tokenizer, source_ids = convert_external_tokenizer(
        tokenizer.backend_tokenizer, list(special_ids.values()), language
    )

    weights = {_get_roberta_key(key): weight for key, weight in model.state_dict().items()}
    first_position = model.config.pad_token_id + 1 if model.config.model_type in _ROBERTA_TYPES else 0
    positions = weights[_POSITION_KEY][first_position:][:_MAX_POSITIONS]
    weights |= {key: weights[key][source_ids] for key in (_WORD_KEY, "lm_head.bias")}
    weights[_POSITION_KEY] = F.pad(positions, (0, 0, POSITION_OFFSET, 0))
    weights[TOKEN_TYPE_KEY] = weights.get(TOKEN_TYPE_KEY, torch.zeros(1, 1))[:1]

    config = _convert_config(name, model.config, weights)
    settings = TextSettings(native_tokenizer, language, len(positions), converted_from=model.config.model_type)
    native_model = Checkpoint(config, settings, [], weights).load_weights(MaskedLanguageModel(config))
    save_checkpoint(native_model, settings, output_directory)


def _load_supported_model(name: str, directory: Path) -> tuple[Any, Any]:
    with _translate_errors(name):
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    position_type = getattr(config, "position_embedding_type", "absolute")
    if config.model_type not in _SUPPORTED_TYPES or position_type != "absolute":
        raise InputError(
            f"{name} has model_type={config.model_type} and position_embedding_type={position_type}. "
            f"Use a model with absolute positions and one of these types: {', '.join(_SUPPORTED_TYPES)}."
        )
    torch.manual_seed(0)  # A model saved without its LM head gets a randomly initialized one.
    model, tokenizer, missing_keys = load_huggingface_model(name, directory)
    check_missing_keys(name, [key for key in missing_keys if _get_roberta_key(key).startswith("roberta.")])
    return model, tokenizer


def _get_roberta_key(key: str) -> str:
    for pattern, replacement in _ROBERTA_RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def _convert_config(name: str, config: Any, weights: dict[str, Tensor]) -> ModelConfig:
    is_distilbert = config.model_type == "distilbert"
    activation = config.activation if is_distilbert else config.hidden_act
    if activation not in (supported := get_args(Activation)):
        raise InputError(f"{name} has the activation {activation}. Use a model with {' or '.join(supported)}.")
    return ModelConfig(
        vocab_size=len(weights[_WORD_KEY]),
        num_hidden_layers=config.num_hidden_layers,
        num_attention_heads=config.num_attention_heads,
        hidden_size=config.hidden_size,
        intermediate_size=config.hidden_dim if is_distilbert else config.intermediate_size,
        hidden_act=activation,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        max_position_embeddings=len(weights[_POSITION_KEY]),
        layer_norm_eps=1e-12 if is_distilbert else config.layer_norm_eps,
    )
