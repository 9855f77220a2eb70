import shutil
import statistics

import pytest
from transformers import AutoTokenizer

from stichos import InputError, LanguageModel
from stichos.cli.formatting import format_author_result
from stichos.data_prep.tokenization.shards import Shard
from tests.stichos.passages import LONG_SENTENCES, get_texts, replace_word
from tests.support.data import format_as_text, generate_sentences, write_file


def evaluate_without_filter(model, paths, **options):
    return model.author(paths, **options)["evaluation"]["without_filter"]


def test_evaluation_skips_training_sentences(language_model, toy, toy_data, tmp_path):
    training_file = next(file for file in toy.texts.iterdir() if file.stem not in toy_data.manifest.validation_works)
    files = [training_file, write_file(tmp_path / "new.txt", format_as_text(LONG_SENTENCES))]
    result = evaluate_without_filter(language_model, files)
    assert len(LONG_SENTENCES) * 0.7 <= result["sentences"] <= len(LONG_SENTENCES) + 5
    assert result["trained_on"] > 50
    assert result["baseline_top_1"] < result["top_1"] < result["top_10"]
    assert evaluate_without_filter(language_model, files, sentences=5, context=True)["sentences"] == 5


def test_thresholds_are_ranks_of_oov_predictions(language_model, tmp_path):
    nouns = [sentence[1][0] for sentence in generate_sentences(2, seed=5)]
    file = write_file(tmp_path / "a.txt", " ".join(" ".join([noun] * 7) + "." for noun in nouns))
    result = evaluate_without_filter(language_model, file)

    def list_oov_ranks(passage):
        return [rank for rank, word in enumerate(get_texts(language_model.fill(passage)), 1) if word not in nouns]

    # The masked position is random, so each threshold is bounded by the extremes over all positions.
    oov_ranks = [[list_oov_ranks(replace_word(index, "[MASK]", [noun] * 7)) for index in range(7)] for noun in nouns]
    for key, oov_index in (("oov_threshold", 0), ("unseen_word_threshold", 2)):
        ranks = [[position_ranks[oov_index] for position_ranks in sentence_ranks] for sentence_ranks in oov_ranks]
        assert statistics.mean(map(min, ranks)) <= result[key]["mean"] <= statistics.mean(map(max, ranks))
    mean, sd = result["oov_threshold"].values()
    assert result["predictions_to_read"] == {"for_95": round(mean + 2 * sd), "for_99": round(mean + 3 * sd)}


@pytest.fixture
def training_text_file(mlm, toy_data, tmp_path):
    shard, tokenizer = Shard.from_file(toy_data.train_path), AutoTokenizer.from_pretrained(mlm)
    return write_file(tmp_path / "a.txt", tokenizer.decode(shard.tokens[: shard.sentence_bounds[20]].tolist()))


def test_evaluation_rejects_training_text(language_model, training_text_file):
    with pytest.raises(InputError, match="trained on all"):
        language_model.author(training_text_file)


def test_evaluation_warns_without_training_index(recorded_mlm, training_text_file, tmp_path):
    moved_model = LanguageModel(shutil.copytree(recorded_mlm, tmp_path / "published"))
    result = moved_model.author(training_text_file, sentences=5)
    assert result["evaluation"]["without_filter"]["trained_on"] is None
    assert "can be checked only in its search's directory" in format_author_result(result)
