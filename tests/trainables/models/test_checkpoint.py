import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoModelForTokenClassification, AutoTokenizer, pipeline

from stichos import Tagger
from stichos.data_prep.errors import InputError
from stichos.trainables.data.windows import encode_windows
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.models.roberta import MaskedLanguageModel
from stichos.trainables.tagging.inference import load_tagger
from tests.support.data import format_as_text, generate_sentences

RAW_TEXTS = ["\u0313Αχιλλεὺϲ δ' κ[αὶ]:", "ὁ λόγος."]


def load_mlm(directory):
    checkpoint = Checkpoint.from_directory(directory)
    model = MaskedLanguageModel(checkpoint.config)
    checkpoint.load_weights(model)
    return model, checkpoint.text_settings


@pytest.mark.parametrize("kind", ["mlm", "tagger"])
def test_checkpoint_matches_transformers_ids_and_logits(kind, request):
    directory = request.getfixturevalue(kind)
    native, settings = load_mlm(directory) if kind == "mlm" else load_tagger(directory)
    model_class = AutoModelForMaskedLM if kind == "mlm" else AutoModelForTokenClassification
    reference, loading_info = model_class.from_pretrained(directory, output_loading_info=True)
    assert not any(loading_info.values())

    tokenizer = AutoTokenizer.from_pretrained(directory)
    assert tokenizer.model_max_length == reference.config.max_position_embeddings - 2 == 32
    windows = encode_windows(settings.tokenizer, [raw_text.split() for raw_text in RAW_TEXTS], max_length=100)
    assert [ids[1:-1] for ids in tokenizer(RAW_TEXTS)["input_ids"]] == [window.token_ids for window in windows]

    inputs = tokenizer(RAW_TEXTS, padding=True, truncation=True, return_tensors="pt")
    is_token = inputs["attention_mask"].bool()
    logits = native.cpu().eval()(inputs["input_ids"], is_token.flatten().nonzero()[:, 0])
    torch.testing.assert_close(logits, reference(**inputs).logits[is_token], atol=1e-4, rtol=1e-4)


def test_checkpoint_runs_in_fill_mask_pipeline(mlm):
    sentence = format_as_text(generate_sentences(1, seed=500)).replace("ἐν", "<mask>", 1)
    assert pipeline("fill-mask", model=str(mlm))(sentence)[0]["token_str"].strip() == "ἐν"


def test_checkpoint_runs_in_token_classification_pipeline(tagger):
    text = format_as_text(generate_sentences(1, seed=500)).rstrip(".")
    starts = np.cumsum([0, *(len(word) + 1 for word in text.split())])[:-1]
    tag_by_offset = {
        entity["start"]: entity["entity"] for entity in pipeline("token-classification", model=str(tagger))(text)
    }
    assert [tag_by_offset[start] for start in starts] == [word.upos for word in next(Tagger(tagger).tag(text))]


def test_checkpoint_rejects_damaged_or_newer_directory(mlm, tmp_path):
    copy = shutil.copytree(mlm, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged"):
        Checkpoint.from_directory(copy)
    (copy / "config.json").write_text(json.dumps({"stichos": {"format_version": 99}}))
    with pytest.raises(InputError, match="newer Stichos"):
        Checkpoint.from_directory(copy)
