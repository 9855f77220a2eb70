import pytest
from hypothesis import given
from hypothesis import strategies as st

from stichos.data_prep.text.segmentation import MAX_SENTENCE_CHUNKS, split_sentences


def format_sentences(text, language):
    return ["|".join(word.form for word in sentence) for sentence in split_sentences(text, language)]


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("grc", "τί λέγεις; ἀλλ’ ἐγώ, φίλε.", ["τί|λέγεις|;", "ἀλλ’|ἐγώ|,|φίλε|."]),
        ("grc", "«⟨καὶ⟩ κ[αὶ] ᾿Αχιλλεύς.» ‘λόγος’", ["«|⟨καὶ⟩|κ[αὶ]|᾿Αχιλλεύς|.|»", "‘|λόγος|’"]),
        ("grc", "ὁ ἄν-\nθρωπος\n\nλέγει", ["ὁ|ἄνθρωπος|λέγει"]),
        ("la", "M. Tullius venit; Cn. Pompeius abit. Quid?", ["M.|Tullius|venit|;|Cn.|Pompeius|abit|.", "Quid|?"]),
        ("la", "a. d. III Kal. Ian. venit.", ["a.|d.|III|Kal.|Ian.|venit|."]),
        ("other", "It isn't so... Is it?", ["It|isn't|so|...", "Is|it|?"]),
    ],
)
def test_split_sentences_finds_sentence_and_word_bounds(language, text, expected):
    assert format_sentences(text, language) == expected


def test_split_sentences_limits_unpunctuated_text():
    lengths = [len(sentence) for sentence in split_sentences("λόγος " * (MAX_SENTENCE_CHUNKS + 5), "grc")]
    assert lengths == [MAX_SENTENCE_CHUNKS, 5]


@given(st.text("αςδMa\u0313'’᾿[]†.;·,«» \n\t\u00a0😀1"), st.sampled_from(["grc", "la", "other"]))
def test_split_sentences_preserves_characters(text, language):
    words = [word for sentence in split_sentences(text, language) for word in sentence]
    assert "".join(word.form + " " * word.space_after for word in words).split() == text.split()
