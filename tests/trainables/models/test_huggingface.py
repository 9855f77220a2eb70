import json
import shutil

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from stichos.data_prep.errors import InputError
from stichos.trainables.data.windows import encode_windows
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.models.huggingface import convert_model
from tests.support.data import format_as_text, generate_sentences
from tests.support.huggingface_models import KINDS, save_huggingface_model


@pytest.mark.parametrize("kind", KINDS)
def test_convert_model_preserves_tokens_and_logits(kind, tmp_path):
    source, native = save_huggingface_model(kind, tmp_path / "source"), tmp_path / "converted"
    convert_model(kind, source, "grc", native)
    text = " " * (kind == "roberta") + format_as_text(generate_sentences(1, seed=5)).rstrip(".")
    tokenizers = [AutoTokenizer.from_pretrained(directory) for directory in (source, native)]
    assert tokenizers[0].tokenize(text) == tokenizers[1].tokenize(text)

    subwords = sorted(tokenizers[0].get_vocab().keys() & tokenizers[1].get_vocab().keys())
    logits = []
    for directory, tokenizer in zip((source, native), tokenizers, strict=True):
        inputs = tokenizer([text, f"{text}{tokenizer.mask_token}"], padding=True, return_tensors="pt")
        all_logits = AutoModelForMaskedLM.from_pretrained(directory)(**inputs).logits[inputs["attention_mask"].bool()]
        logits.append(all_logits[:, tokenizer.convert_tokens_to_ids(subwords)])
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)

    (window,) = encode_windows(
        Checkpoint.from_directory(native).text_settings.tokenizer, [["⟨ὁ⟩", "λόγοϲ", ",", "καὶ"]], 60
    )
    assert tokenizers[1]("ὁ λόγος, καὶ")["input_ids"][1:-1] == window.token_ids


@pytest.mark.parametrize(
    ("removed", "changes", "message"),
    [
        ("", {"model_type": "gpt2"}, "Use a model with absolute positions"),
        ("", {"position_embedding_type": "relative_key"}, "Use a model with absolute positions"),
        ("", {"hidden_act": "mish"}, "the activation mish"),
        ("", {"num_hidden_layers": 3}, "lacks weights"),
        ("", {"hidden_size": 64}, "cannot be loaded"),
        ("model.safetensors", {}, "pickled weights are not read"),
        ("tokenizer.json", {}, "no tokenizer|cannot be loaded"),
    ],
)
def test_convert_model_rejects_unsupported_model(bert, tmp_path, removed, changes, message):
    copy = shutil.copytree(bert, tmp_path / "copy", ignore=lambda *_: [removed])
    (copy / "config.json").write_text(json.dumps(json.loads((bert / "config.json").read_text()) | changes))
    with pytest.raises(InputError, match=message):
        convert_model("model", copy, "grc", tmp_path / "converted")
