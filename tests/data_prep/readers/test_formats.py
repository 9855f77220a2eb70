"""Format-specific behavior of the readers other than TEI."""

import json
from pathlib import Path

import pytest

from stichos.data_prep.readers.diorisis import DIORISIS_TO_UPOS
from stichos.data_prep.readers.dispatch import read_documents
from stichos.data_prep.readers.document import ReaderOptions, get_work_id
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.treebanks.loading import load_treebank
from tests.support.data import read_cleaned_sentences, write_file


def read_tagged_words(name, text):
    (document,) = read_documents(InputFile(Path(name), text.encode()), ReaderOptions("grc", with_tags=True))
    return [f"{word}/{tag}" for sentence in document.tagged_sentences for word, tag in zip(*sentence[:2], strict=True)]


def test_html_reader_removes_boilerplate(tmp_path):
    page = (
        "<nav>ἀρχική</nav><h1>τίτλος</h1><script>'ἕν'</script><form><div>ὁ&nbsp;<b>λ</b>όγος<sup>α</sup><br>λέγει."
        "<p>ἡ ψυχὴ <a href='http://www.greek-language.gr'>ἀκούει</a>.</div></form><footer>τέλος</footer>"
    )
    assert read_cleaned_sentences(write_file(tmp_path / "a.html", f"<body>{page}")) == [
        "ὁ λόγος λέγει.",
        "ἡ ψυχὴ ἀκούει.",
    ]


def test_html_reader_keeps_text_of_malformed_page(tmp_path):
    page = "<center>ἓν</center>δύο<sup>1<p>τρία\x1a τέτταρα<i hidden>οὔ</i></body></html><p>πέντε"
    assert read_cleaned_sentences(write_file(tmp_path / "a.html", page)) == ["ἓν δύο τρία τέτταρα πέντε"]


def test_plain_reader_decodes_beta_code(tmp_path):
    assert read_cleaned_sentences(write_file(tmp_path / "a.txt", "O( LO/GOS LE/GEI.")) == ["ὁ λόγος λέγει."]


def test_html_reader_skips_portal_headings(tmp_path):
    page = "<!-- saved from https://www.greek-language.gr/x --><body>μενού<p>Λυσίας</p><p>τίτλος</p><p>ἕν.<p>δύο."
    assert read_cleaned_sentences(write_file(tmp_path / "a.html", page)) == ["ἕν.", "δύο."]


def test_json_lines_reader_splits_rows_and_groups_works(tmp_path):
    rows = [{"text": "ἓν", "work": "a"}, {"text": None}, {"text": "δύο", "work": 7}, {"text": "τρία", "work": "a"}]
    path = write_file(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    skipped_files = []
    assert (read_cleaned_sentences(path, skipped_files=skipped_files), skipped_files) == (["ἓν", "τρία", "δύο"], [])
    assert {"a", "7"} < {
        document.work for document in read_documents(InputFile(path, path.read_bytes()), ReaderOptions("grc"))
    }


def test_conllu_reader_keeps_multiword_tokens_without_tags(tmp_path):
    rows = [("1", "arma"), ("2-3", "uirumque"), ("2", "uirum"), ("3", "que"), ("3.1", "ego"), ("4", "cano")]
    path = write_file(tmp_path / "a.conllu", "".join(f"{number}\t{form}" + "\t_" * 8 + "\n" for number, form in rows))
    assert read_cleaned_sentences(path, language="la") == ["arma uirumque cano"]


def test_diorisis_reader_handles_missing_fields():
    tokens = [
        {"type": "word", "form": "*dhmh/thr'"},
        {"type": "word", "form": "kai\\", "lemma": {"POS": ""}},
        {"type": "word", "form": "", "lemma": {"POS": "noun"}},
        {"type": "word", "form": "qea/", "lemma": {"POS": "noun"}},
        {"type": "punct", "form": ").", "lemma": None},
    ]
    words = read_tagged_words("a.json", json.dumps({"sentences": [{"tokens": tokens}]}))
    assert words == ["Δημήτηρ’/", "καὶ/", "θεά/noun", ")/punct", "./punct"]


def test_perseus_reader_matches_ud_segmentation():
    words = [
        'form="οὐ" postag="d"',
        'form="-δὲ" postag="c" relation="COORD"',
        'form="κ-" postag="c"',
        'form="ἀγώ" postag="p"',
        'form="εἰμί" postag="v" artificial="elliptic"',
        'form="[0]"',
        'form="ὅτι" postag="c" relation="AuxC"',
        'form="uirum" postag="n"',
        'form="-que" postag="c"',
        'form="τι" postag="---"',
    ]
    text = "<treebank><sentence>" + "".join(f"<word {word}/>" for word in words) + "</sentence></treebank>"
    assert read_tagged_words("a.xml", text) == [
        "οὐδὲ/CCONJ",
        "κἀγώ/PRON",
        "ὅτι/SCONJ",
        "uirum/NOUN",
        "que/CCONJ",
        "τι/",
    ]


@pytest.mark.parametrize(
    ("first", "second", "third"),
    [
        ("homer.iliad.part.1.tess", "homer.iliad.part.2.tess.gz", "homer.odyssey.part.1.tess"),
        ("a/tlg0032.tlg005.perseus-grc2.xml", "b/Xenophon (0032) - Apology (005).xml", "tlg0032.tlg006.opp-grc1.xml"),
    ],
)
def test_get_work_id_groups_parts_and_editions(first, second, third):
    assert get_work_id(Path(first)) == get_work_id(Path(second)) != get_work_id(Path(third))


def test_diorisis_reader_parses_real_samples(real_data):
    directory = real_data / "samples" / "diorisis"
    assert "χαῖρε, θεά, καὶ τήνδε σάου πόλιν·" in read_cleaned_sentences(directory)
    treebank = load_treebank([str(directory)], "grc")
    assert {tag for sentence in treebank.train for tag in sentence.tags} == DIORISIS_TO_UPOS.keys() - {"numeral"}
    assert len(DIORISIS_TO_UPOS) == 13
