"""Tiny Hugging Face models with random weights, each with the tokenizer type of its family."""

import torch
import transformers

from tests.support.data import format_as_text, generate_sentences

_FAMILIES = {
    "bert": ("Bert", {"do_lower_case": False}),
    "distilbert": ("DistilBert", {}),
    "roberta": ("Roberta", {}),
    "xlm-roberta": ("XLMRoberta", {}),
}
KINDS = tuple(_FAMILIES)
# These support inference but not conversion.
_FAMILIES |= {"modernbert": ("Roberta", {}), "albert": _FAMILIES["bert"], "electra": _FAMILIES["bert"]}


def save_huggingface_model(kind, directory, text=None):
    family, options = _FAMILIES[kind]
    untrained = getattr(transformers, f"{family}Tokenizer")(**options)
    tokenizer = untrained.train_new_from_iterator(
        [text or format_as_text(generate_sentences(200, 0))], 400, show_progress=False
    )
    feed_forward = {"hidden_dim" if kind == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 3,
        pad_token_id=tokenizer.pad_token_id,
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_size=32,
        max_position_embeddings=80,
        **feed_forward,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(
            weight
        )  # Perturb biases and norms too, so that swapped keys are detected.
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
