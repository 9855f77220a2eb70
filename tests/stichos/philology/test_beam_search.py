import math

import pytest
from transformers import AutoTokenizer

from stichos import LanguageModel
from stichos.data_prep.dataset.training_index import TrainingIndex
from tests.stichos.passages import LONG_SENTENCES, WORDS, get_texts, get_word_log_prob, replace_word


def test_fill_odds_match_word_scores(model_directory):
    model, context = LanguageModel(model_directory), WORDS[:5]
    predictions = model.fill(replace_word(1, "[.4-9.]ος", context), top=6)
    words, log_probs = get_texts(predictions), [prediction["log_prob"] for prediction in predictions]
    assert len(words) == 6
    assert all(word.endswith("ος") and 6 <= len(word) <= 11 for word in words)
    assert 0 < sum(map(math.exp, log_probs)) <= 1 + 1e-6
    scores = [get_word_log_prob(model, replace_word(1, word, context), 1) for word in words]
    assert scores == sorted(scores, reverse=True)
    expected = [score - scores[0] for score in scores]
    assert [log_prob - log_probs[0] for log_prob in log_probs] == pytest.approx(expected, abs=0.02)


def test_fill_finds_multi_token_words(language_model, mlm):
    tokenizer = AutoTokenizer.from_pretrained(mlm)
    sentences = [[word for word, _ in sentence] for sentence in LONG_SENTENCES]
    sentences = [words for words in sentences if len(tokenizer.tokenize(words[1])) > 1][:10]
    assert len(sentences) == 10
    passages = [(words[1], replace_word(1, f"{words[1][:3]}[---]", words)) for words in sentences]
    assert sum(expected in get_texts(language_model.fill(passage, top=3)) for expected, passage in passages) >= 8


def test_fill_includes_best_words_of_exhaustive_search(language_model, recorded_mlm):
    words = TrainingIndex(recorded_mlm).word_counts["word"].to_pylist()
    scored = language_model.score(" ".join(replace_word(1, word) for word in words))
    ranked = sorted(zip((sentence["words"][1]["log_prob"] for sentence in scored), words, strict=True), reverse=True)
    assert {word for _, word in ranked[:5]} <= set(get_texts(language_model.fill(replace_word(1, "[MASK]"), top=30)))


def test_fill_excludes_tokens_unattested_as_words(language_model, mlm):
    tokenizer = AutoTokenizer.from_pretrained(mlm)
    without_index, with_index = (
        {word for word in get_texts(model.fill("ὁ [..]", top=100)) if len(tokenizer.tokenize(word)) == 1}
        for model in (LanguageModel(mlm), language_model)
    )
    assert with_index == {"ἐν", "τὸ"} < without_index
