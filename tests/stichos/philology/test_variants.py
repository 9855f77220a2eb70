import math
import shutil
import unicodedata

import pytest

from stichos import LanguageModel
from tests.stichos.passages import SENTENCE, WORDS, get_texts, replace_word
from tests.support.data import format_as_tei, write_file
from tests.support.huggingface_models import save_huggingface_model


@pytest.mark.parametrize(
    ("index", "readings"),
    [(3, ["ἐν", "καὶ"]), (3, ["ἐν", ""]), (3, ["ἐν", "ἐν ἐν"]), (2, [WORDS[2], ""])],
    ids=["substitution", "omission", "addition", "rare_word_omission"],
)
def test_compare_ranks_correct_reading_first_in_either_order(language_model, index, readings):
    forward, backward = (
        language_model.compare(replace_word(index, "{" + "|".join(order) + "}")) for order in (readings, readings[::-1])
    )
    assert get_texts(forward) == get_texts(backward) == readings
    assert sum(math.exp(reading["log_prob"]) for reading in forward) == pytest.approx(1)


def test_phrase_frequency_requires_concordance_or_corpus(language_model, recorded_mlm, tmp_path):
    passage = " ".join([*WORDS[:2], f"{{ἐν {WORDS[2]}|{WORDS[2]} ἐν}}", *WORDS[4:]])
    correct, incorrect = language_model.compare(passage)
    assert correct["text"] == f"{WORDS[2]} ἐν"
    assert correct["frequency"] > 10 and incorrect["frequency"] == 0
    moved_directory = shutil.copytree(recorded_mlm, tmp_path / "mlm")
    assert [reading["frequency"] for reading in LanguageModel(moved_directory).compare(passage)] == [None, None]
    readings = LanguageModel(moved_directory, corpus=write_file(tmp_path / "a.txt", SENTENCE)).compare(passage)
    assert [reading["frequency"] for reading in readings] == [1, 0]


def test_frequency_counts_normalized_whole_words(tmp_path):
    uncased_directory = save_huggingface_model("distilbert", tmp_path / "model")
    model = LanguageModel(uncased_directory, corpus=write_file(tmp_path / "a.txt", "ὁ λόγος"))
    readings = model.compare(unicodedata.normalize("NFD", "ὁ λ[ό]γο{ς|ν}"))
    assert {reading["text"]: reading["frequency"] for reading in readings} == {"ς": 1, "ν": 0}


def test_compare_tei_apparatus_matches_brace_notation(language_model, tmp_path):
    body = replace_word(3, "<app><rdg wit='#B'/><lem wit='#A'>ἐν</lem></app>")
    lemma, omission = language_model.compare(replace_word(3, "{|ἐν}"))
    assert language_model.compare(write_file(tmp_path / "a.xml", format_as_tei(body))) == [
        lemma | {"is_lemma": True, "witnesses": ["A"], "line": 1},
        omission | {"is_lemma": False, "witnesses": ["B"], "line": 1},
    ]
