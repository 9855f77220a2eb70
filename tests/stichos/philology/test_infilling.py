import unicodedata

from tests.stichos.passages import LONG_SENTENCES, WORDS, replace_word
from tests.support.data import format_as_text


def test_fill_groups_adjacent_gaps(language_model):
    passage = " ".join(["[MASK]", *WORDS[1:3], "[MASK]", WORDS[4], "[...] [MASK]", *WORDS[7:]])
    predictions = language_model.fill(passage, top=2)
    assert [prediction["gap"] for prediction in predictions] == [1, 1, 2, 2, 3, 3]
    assert predictions[2]["text"] == "ἐν" and predictions[2]["frequency"] > 1000
    assert predictions[4]["text"] == f"καὶ {WORDS[6]}"


def test_fill_ignores_editorial_signs_and_unicode_variants(language_model):
    clean = replace_word(3, "[MASK]")
    annotated = unicodedata.normalize("NFD", clean).replace("ς", "ϲ").replace("ε", "ε\u0323").replace("και", "κ[αι", 1)
    assert language_model.fill("\ufeff† " + annotated.replace(" ", "\u00a0\r\n")) == language_model.fill(clean)


def test_fill_truncates_or_omits_context(language_model):
    near, far = format_as_text(LONG_SENTENCES[1:9]), format_as_text(LONG_SENTENCES[9:]) * 20
    gapped = replace_word(1, "[MASK]")
    with_context, without_context = language_model.fill(f"{near} {gapped} {near}"), language_model.fill(gapped)
    assert language_model.fill(f"{far} {near} {gapped} {near} {far}") == with_context != without_context
    assert language_model.fill(f"{near} {gapped} {near}", context=False) == without_context
