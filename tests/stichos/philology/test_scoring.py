import math

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from stichos import LanguageModel
from tests.stichos.passages import LONG_SENTENCES, SENTENCE, WORDS, get_texts, get_word_log_prob, replace_word
from tests.support.data import format_as_text, write_file
from tests.support.huggingface_models import save_huggingface_model


def load_reference(directory):
    return AutoModelForMaskedLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)


@torch.no_grad()
def compute_reference_score(reference_model, tokenizer, sentence):
    """Compute PLL-word-l2r with transformers alone, in one forward pass per token."""
    encoding = tokenizer(sentence, return_tensors="pt")
    input_ids, word_ids, total = encoding["input_ids"], encoding.word_ids(), 0.0
    for position, word_id in enumerate(word_ids):
        if word_id is not None:
            is_masked = torch.tensor([index >= position and other == word_id for index, other in enumerate(word_ids)])
            logits = reference_model(input_ids.masked_fill(is_masked, tokenizer.mask_token_id)).logits
            total += logits[0, position].log_softmax(-1)[input_ids[0, position]].item()
    return total


def test_score_matches_transformers_reference(model_directory):
    model, lines = LanguageModel(model_directory), [f"{WORDS[1]}, {WORDS[3]} ξαπελο."]
    lines.append(format_as_text([LONG_SENTENCES[1][:7]]))
    scored = list(model.score("\n".join(lines)))
    assert get_texts(scored) == lines
    assert get_texts(scored[0]["words"]) == [WORDS[1], ",", WORDS[3], "ξαπελο", "."]
    reference_model, tokenizer = load_reference(model_directory)
    if len(tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str("α,")) == 1:
        # This tokenizer's `word_ids` assign punctuation to the preceding word.
        lines = [line.replace(",", "").replace(".", "") for line in lines]
        scored = list(model.score("\u2029".join(lines)))
    expected = [compute_reference_score(reference_model, tokenizer, line) for line in lines]
    assert [sentence["log_prob"] for sentence in scored] == pytest.approx(expected, abs=1e-3)


def test_score_with_whole_word_masks_all_tokens(language_model, mlm):
    reference_model, tokenizer = load_reference(mlm)
    encoding = tokenizer(sentence := replace_word(1, "ξαπελος"), return_tensors="pt")
    input_ids, is_masked = encoding["input_ids"], torch.tensor([[word_id == 1 for word_id in encoding.word_ids()]])
    logits = reference_model(input_ids.masked_fill(is_masked, tokenizer.mask_token_id)).logits[is_masked]
    expected = logits.log_softmax(-1).gather(1, input_ids[is_masked][:, None]).sum().item()
    actual = get_word_log_prob(language_model, sentence, 1, whole_word=True)
    assert actual == pytest.approx(expected, abs=1e-3)
    assert actual != pytest.approx(get_word_log_prob(language_model, sentence, 1), abs=1e-3)


def test_score_windows_sentence_above_max_length(language_model):
    (scored,) = language_model.score(" ".join(WORDS * 15))
    assert len(scored["words"]) == len(WORDS) * 15
    assert scored["words"][-2]["log_prob"] > -1


def test_suspects_ranks_misspelling_first(language_model):
    misspelling = WORDS[2][:2] + "ξ" + WORDS[2][3:]
    first, *_ = language_model.suspects(f"{format_as_text(LONG_SENTENCES[1:4])} {replace_word(2, misspelling)}")
    assert (first["text"], first["suggestion"], first["sentence"]) == (misspelling, WORDS[2], 4)
    assert first["context"][first["start"] :].startswith(misspelling)
    assert first["log_odds"] > math.log(100)
    assert language_model.suspects(SENTENCE) == []


@pytest.mark.parametrize("letter", ["v", "u"])
def test_external_latin_model_follows_vocabulary_for_u_and_v(tmp_path, letter):
    text = "vita brevis est et vera virtus longa. " * 20
    training_text = text.replace("v", letter)
    directory = save_huggingface_model("roberta", tmp_path / "model", training_text)
    model = LanguageModel(directory, corpus=write_file(tmp_path / "a.txt", text))
    (scored,) = model.score("vīta [b]revis")
    expected = compute_reference_score(*load_reference(directory), f"{letter}ita bre{letter}is")
    assert scored["log_prob"] == pytest.approx(expected, abs=1e-3)
    assert {"vita", "vera"} <= set(get_texts(model.fill("est v[...]")))
    assert model.suspects("et virtuz", odds=1)[0]["suggestion"] == f"{letter}irtus"
    if letter == "u":
        assert [reading["log_prob"] for reading in model.compare("et {vera|uera}")] == [0, 0]
