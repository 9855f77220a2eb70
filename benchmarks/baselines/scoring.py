"""The sentence scoring baseline, which uses only transformers."""

from typing import Any

import torch


@torch.no_grad()
def compute_pseudo_log_likelihood(model: Any, tokenizer: Any, sentence: str, is_batched: bool = False) -> float:
    """Return the PLL-word-l2r of `sentence`, with one forward pass per token, or one in total if `is_batched`."""
    encoding = tokenizer(sentence, return_tensors="pt")
    input_ids, word_ids = encoding["input_ids"][0], encoding.word_ids()
    positions = [position for position, word_id in enumerate(word_ids) if word_id is not None]
    sequences = input_ids.repeat(len(positions), 1)
    for sequence, position in zip(sequences, positions, strict=True):
        masked_positions = [other for other in positions if other >= position and word_ids[other] == word_ids[position]]
        sequence[masked_positions] = tokenizer.mask_token_id
    logits = model(sequences).logits if is_batched else (model(sequence[None]).logits[0] for sequence in sequences)
    return sum(
        sequence_logits[position].log_softmax(-1)[input_ids[position]].item()
        for sequence_logits, position in zip(logits, positions, strict=True)
    )
