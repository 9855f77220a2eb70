import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stichos.data_prep.corpus.cleaning import clean_documents
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import Document
from stichos.data_prep.text.segmentation import MAX_SENTENCE_CHUNKS, split_sentences
from tests.support.data import read_cleaned_sentences, write_file


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("grc", "12. ὁ [43a] λόγος3 | λέγει.7 ἡ ψυχή;", "ὁ λόγος λέγει. | ἡ ψυχή;"),
        ("grc", "Oἱ λόγoι ΠEPI ὧν λέγει Sieb. τις.", "Οἱ λόγοι ΠΕΡΙ ὧν λέγει τις."),
        ("grc", "ἓν δύο τρία. Codex habet λόγος pro νόμος. ιβ΄. ἕξ.", "ἓν δύο τρία. | ἕξ."),
        (
            "grc",
            "ἄν-\n5 θρωπος δυ- R 12\nναμένους εὑρή-\n“σομεν λόγος- καί",
            "ἄνθρωπος δυναμένους εὑρήσομεν λόγος- καί",
        ),
        ("grc", "<i>ὁ</i> λόγος—Nauck λέγει.</p>", "ὁ λόγος— λέγει."),
        ("grc", "τοῦτο- ἀλλὰ λόγοςv", "τοῦτο- ἀλλὰ λόγος"),
        (
            "la",
            "Ait μῆνιν ἄειδε anno 12. Tum, 13. cn. uenit. 14. Sic.",
            "Ait μῆνιν ἄειδε anno. | Tum, cn. uenit. | Sic.",
        ),
        ("grc", "ἓν * * * δύο . . . τρία", "ἓν | δύο. | τρία"),
        ("la", "1. M. Tullius λόγον dixit. ὁ λόγος λέγει. Quid?", "M. Tullius λόγον dixit. | Quid?"),
        ("other", "In 1984 he wrote λόγος-\nbooks | 3.", "In 1984 he wrote λόγος- books | 3."),
    ],
)
def test_clean_documents_removes_noise(tmp_path, language, text, expected):
    assert " | ".join(read_cleaned_sentences(write_file(tmp_path / "a.txt", text), language=language)) == expected


def test_clean_documents_rejects_english_as_latin(tmp_path):
    path = write_file(tmp_path / "a.txt", "I sing of arms and the man that came from the shores of Troy.")
    with pytest.raises(InputError, match="is not in Latin"):
        read_cleaned_sentences(path, language="la")


def test_accent_stripping_matches_thesis(tmp_path):
    text = "Ἥδε ἡ γραφὴ κατ’ αὐτοῦ τῇ πόλει ἦν· Σωκράτης ᾔδει, ὡς προΐστησι."
    path = write_file(tmp_path / "a.txt", text)
    stripped = "".join(
        character for character in unicodedata.normalize("NFD", text) if unicodedata.category(character) != "Mn"
    ).lower()
    assert " ".join(read_cleaned_sentences(path, lowercase=True, strip_accents=True)) == stripped
    assert " ".join(read_cleaned_sentences(path)) == text


def test_clean_documents_splits_unpunctuated_text(tmp_path):
    lines = read_cleaned_sentences(write_file(tmp_path / "a.txt", "λόγος " * (MAX_SENTENCE_CHUNKS + 5)))
    assert [len(line.split()) for line in lines] == [MAX_SENTENCE_CHUNKS, 5]


@given(
    st.lists(st.sampled_from(["est", "est.", "Cn.", "(M.", "quid?»", "ita;", "sic,"]), min_size=1),
    st.sampled_from([" ", "\n", "\u00a0", "\u2029", "\x1f", " \t\u2003"]),
    st.sampled_from(["la", "other"]),
)
def test_clean_documents_agrees_with_split_sentences(words, space, language):
    text = space + space.join(words) + space
    corpus, _ = clean_documents([Document(None, "", [text])], 0, language)
    lengths = [sum(word.space_after for word in sentence) for sentence in split_sentences(text, language)]
    assert corpus.sentence_lengths.tolist() == lengths
    assert corpus.forms.take(corpus.chunks).to_pylist() == words
