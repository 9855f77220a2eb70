"""One inference interface for Stichos and Hugging Face masked language models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.tokenization.tokenizer import CLS_ID, MASK_ID, PAD_ID, SEP_ID, UNK_ID
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.models.roberta import MaskedLanguageModel
from stichos.trainables.runtime.devices import copy_to_device, retain_freed_memory

_TOKENS_PER_BATCH, _MAX_LOGITS_PER_BATCH = 2048, 2**24
_MAX_HUGGINGFACE_LENGTH = 512


class MaskQuery(NamedTuple):
    token_ids: tuple[int, ...]
    """Excludes the sequence's special tokens."""
    target_index: int


@dataclass(frozen=True)
class MaskedLmPredictor:
    logits_fn: Callable[[Tensor, Tensor, Tensor], Tensor]
    """Takes `input_ids`, `attention_mask`, and the target indices in the flattened `input_ids`."""
    tokenizer: Tokenizer
    max_length: int
    parameter_count: int
    device: torch.device
    mask_id: int = MASK_ID
    pad_id: int = PAD_ID
    unknown_id: int | None = UNK_ID
    special_ids: tuple[Sequence[int], Sequence[int]] = (CLS_ID,), (SEP_ID,)
    """The prefix and the suffix of each sequence."""

    @property
    def capacity(self) -> int:
        return self.max_length - sum(map(len, self.special_ids))

    def make_query(self, before: Sequence[int], mask_count: int, after: Sequence[int], target: int = 0) -> MaskQuery:
        """Insert `mask_count` masks, and truncate to `capacity` tokens around the mask with the index `target`."""
        capacity = self.capacity
        left = [*before[-capacity:], *[self.mask_id] * min(target, capacity)]
        right = [*[self.mask_id] * min(mask_count - target, capacity), *after[:capacity]]
        left_count = min(len(left), max((capacity - 1) // 2, capacity - len(right)))
        return MaskQuery((*left[len(left) - left_count :], *right[: capacity - left_count]), left_count)

    def predict_log_probs(self, queries: Sequence[MaskQuery]) -> Iterator[Tensor]:
        """Yield the distribution at each query's target. Batches are lazy, because the vocabulary may be large."""
        retain_freed_memory()
        max_batch_size = max(1, _MAX_LOGITS_PER_BATCH // self.tokenizer.get_vocab_size(with_added_tokens=False))
        batch: list[MaskQuery] = []
        for query in queries:
            batch.append(query)
            if len(batch) == max_batch_size or len(batch) * len(query.token_ids) >= _TOKENS_PER_BATCH:
                yield from self._predict_batch(batch)
                batch = []
        if batch:
            yield from self._predict_batch(batch)

    @torch.no_grad()
    def compute_logits(self, *inputs: np.ndarray) -> Tensor:
        return self.logits_fn(*copy_to_device(inputs, self.device))

    def _predict_batch(self, queries: list[MaskQuery]) -> Tensor:
        prefix, suffix = self.special_ids
        lengths = np.array([len(prefix) + len(query.token_ids) + len(suffix) for query in queries])
        attention_mask = np.arange(lengths.max()) < lengths[:, None]
        input_ids = np.full(attention_mask.shape, self.pad_id)
        input_ids[attention_mask] = [token_id for query in queries for token_id in (*prefix, *query.token_ids, *suffix)]
        offsets = np.arange(len(queries)) * input_ids.shape[1] + len(prefix)
        target_indices = offsets + [query.target_index for query in queries]
        return self.compute_logits(input_ids, attention_mask, target_indices).log_softmax(-1).cpu()


def load_native_predictor(directory: Location, device: torch.device) -> MaskedLmPredictor:
    checkpoint = Checkpoint.from_directory(directory)
    if checkpoint.labels:
        raise InputError(f"{directory} is a tagger, not a language model. Pass a search's mlm directory.")
    model = checkpoint.load_weights(MaskedLanguageModel(checkpoint.config)).eval().to(device)
    return MaskedLmPredictor(
        lambda input_ids, attention_mask, target_indices: model(input_ids, target_indices),
        checkpoint.text_settings.tokenizer,
        checkpoint.text_settings.max_length,
        sum(parameter.numel() for parameter in model.parameters()),
        device,
    )


def load_huggingface_predictor(name: str, directory: Path, device: torch.device) -> MaskedLmPredictor:
    # Imported lazily, because transformers takes seconds to import.
    from stichos.trainables.models.huggingface import check_missing_keys, load_huggingface_model

    model, tokenizer, missing_keys = load_huggingface_model(name, directory)
    check_missing_keys(name, missing_keys)
    model.to(device)
    template_ids = tokenizer(tokenizer.mask_token)["input_ids"]
    mask_index = template_ids.index(tokenizer.mask_token_id)
    position_count = getattr(model.config, "max_position_embeddings", _MAX_HUGGINGFACE_LENGTH)
    # RoBERTa's position ids start after `padding_idx`.
    position_offset = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1

    def compute_logits(input_ids: Tensor, attention_mask: Tensor, target_indices: Tensor) -> Tensor:
        def select_targets(module: torch.nn.Module, inputs: object, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[None, target_indices]

        # The LM head is position-wise, so it only needs to run at `target_indices`.
        with model.base_model.register_forward_hook(select_targets):
            return model(input_ids=input_ids, attention_mask=attention_mask.long(), return_dict=True).logits[0]

    return MaskedLmPredictor(
        compute_logits,
        tokenizer.backend_tokenizer,
        mask_id=tokenizer.mask_token_id,
        pad_id=tokenizer.pad_token_id or 0,
        unknown_id=tokenizer.unk_token_id,
        special_ids=(template_ids[:mask_index], template_ids[mask_index + 1 :]),
        max_length=min(tokenizer.model_max_length, position_count - position_offset, _MAX_HUGGINGFACE_LENGTH),
        parameter_count=model.num_parameters(),
        device=device,
    )
