import pytest

from stichos.trainables.mlm.evaluation import analyze_mlm_errors, decode_text, format_token
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.models.huggingface import convert_model
from tests.support.huggingface_models import save_huggingface_model


def test_analyze_mlm_errors_compares_predictions_with_targets(mlm, toy_data, toy):
    analysis = analyze_mlm_errors(mlm, toy_data, 32)
    frequent_tokens = {entry["text"]: entry for entry in analysis["favourites"]}
    assert frequent_tokens["ἐν"]["true"] / analysis["gaps"] == pytest.approx(0.15, abs=0.06)
    assert frequent_tokens["ἐν"]["guessed"] >= 0.8 * frequent_tokens["ἐν"]["true"]
    assert 0.25 < analysis["accuracy"] < 0.9  # The nouns of the toy language are random.
    corpus = " ".join(" ".join(file.read_text().split()) for file in toy.texts.iterdir())
    for sample in analysis["samples"]:
        assert f"{sample['before']} {sample['word']}{sample['after']}" in corpus
        ranks = [rank for rank, entry in enumerate(sample["guesses"], 1) if entry["text"] == sample["word"]]
        assert ranks == [sample["rank"]] * (sample["rank"] <= 5)
    assert len(analysis["samples"]) == 8


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_decode_text_and_format_token_support_converted_tokenizers(kind, tmp_path):
    convert_model(kind, save_huggingface_model(kind, tmp_path / "source"), "grc", tmp_path / "converted")
    tokenizer, text = Checkpoint.from_directory(tmp_path / "converted").text_settings.tokenizer, "ὁ μιλυροτει. καὶ"
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    assert decode_text(tokenizer, tokens) == f" {text}"
    formatted_tokens = [format_token(tokenizer, token) for token in tokens]
    assert (
        " ".join(formatted_tokens).replace(" -", "").replace("␣", "").split() == ["ὁ", "μιλυροτει", ".", "καὶ"]
        and len(formatted_tokens) > 4
    )
