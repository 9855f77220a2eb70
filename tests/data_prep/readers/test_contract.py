"""The contract that every reader must satisfy."""

import gzip
import io
import json
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stichos.data_prep.corpus.cleaning import clean_documents
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.dispatch import READERS, read_documents
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.storage.files import InputFile
from tests.support.data import format_as_conllu, format_as_perseus_xml, format_as_tei, read_cleaned_sentences

LINES = ["ὁ λόγος λέγει.", "ἡ ψυχὴ ἀκούει."]
TAGS = ["DET", "NOUN", "VERB", "PUNCT"]
TAGGED = [list(zip(line.replace(".", " .").split(), TAGS, strict=True)) for line in LINES]
BETA_CODE_SENTENCES = [
    list(zip(line.split(), ["article", "noun", "verb"], strict=True))
    for line in ("o( lo/gos le/gei", "h( yuxh\\ a)kou/ei")
]


def make_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def make_diorisis_xml(sentences):
    words = (
        "".join(f'<word form="{form}"><lemma POS="{tag}"/></word>' for form, tag in sentence) for sentence in sentences
    )
    body = "\n".join(f'<sentence>{sentence}<punct mark="."/></sentence>' for sentence in words)
    return f"<TEI.2><teiHeader/><text><body>{body}</body></text></TEI.2>"


def make_diorisis_json(sentences):
    words = (
        [{"type": "word", "form": form, "lemma": {"POS": tag}} for form, tag in sentence] for sentence in sentences
    )
    return json.dumps({"sentences": [{"tokens": [*sentence, {"type": "punct", "form": "."}]} for sentence in words]})


PAGE = f"<html><head><title>τίτλος</title></head><body><p>{LINES[0]}<p>{LINES[1]}</body></html>"
ROWS = "\n".join(json.dumps({"id": 1, "text": line}, ensure_ascii=False) for line in LINES)
P5 = format_as_tei(f"<l>{LINES[0]}</l>\n<l>{LINES[1]}</l>", header="τίτλος")
SAMPLES = {
    "plain.txt": "\n".join(LINES),
    "cited.tess": f"<a 1> {LINES[0]}\n<a 2>\t{LINES[1]}",
    "p5.xml": P5,
    "p5.tei": '<?xml version="1.0" encoding="UTF-8"?>\n' + P5,
    "p4.xml": "<TEI.2><text><body><p>o( lo/gos le/gei.\nh( yuxh\\ a)kou/ei.</p></body></text></TEI.2>",
    "diorisis.xml": make_diorisis_xml(BETA_CODE_SENTENCES),
    "diorisis.json": make_diorisis_json(BETA_CODE_SENTENCES),
    "treebank.xml": format_as_perseus_xml(TAGGED),
    "treebank.conllu": format_as_conllu(TAGGED),
    **dict.fromkeys(["page.html", "page.htm", "page.xhtml"], PAGE),
    **dict.fromkeys(["rows.jsonl", "rows.ndjson"], ROWS),
}
FILES = {name: text.encode() for name, text in SAMPLES.items()} | {"rows.parquet": make_parquet(id=[1, 2], text=LINES)}


def test_readers_all_have_samples():
    assert {Path(name).suffix for name in FILES} == set(READERS)


@pytest.mark.parametrize("name", FILES)
def test_reader_handles_compression_and_archives(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILES[name]))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr(f"deep/{name.upper()}", FILES[name])
    assert read_cleaned_sentences(tmp_path) == LINES * 3


@pytest.mark.parametrize("name", SAMPLES)
def test_reader_handles_encodings_and_line_endings(tmp_path, name):
    windows_text = unicodedata.normalize("NFD", SAMPLES[name]).replace("\n", "\r\n") + "\r\n\r\n"
    (tmp_path / name).write_bytes(windows_text.encode("utf-8-sig"))
    assert read_cleaned_sentences(tmp_path) == LINES
    (tmp_path / name).write_bytes(SAMPLES[name].replace("UTF-8", "UTF-16").encode("utf-16"))
    assert read_cleaned_sentences(tmp_path, encoding="utf-16") == LINES


@pytest.mark.parametrize("name", SAMPLES)
def test_reader_reports_line_of_undecodable_bytes(tmp_path, name):
    content = FILES[name]
    middle = content.index(b"lo/gos" if b"lo/gos" in content else "λόγος".encode())
    (tmp_path / name).write_bytes(content[:middle] + b"\xeb" + content[middle:])
    with pytest.raises(InputError, match=f"{name}, line .*the bytes are not"):
        read_cleaned_sentences(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
def test_reader_error_names_empty_file(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=name):
        read_cleaned_sentences(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=40)
@given(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=3) | st.sampled_from([b"\x01", b"&x;", b"<", b'"']))
def test_reader_raises_only_input_error_on_corrupt_file(name, relative_offset, length, insert):
    content, start = FILES[name], int(relative_offset * len(FILES[name]))
    with suppress(InputError):
        documents = read_documents(
            InputFile(Path(name), content[:start] + insert + content[start + length :]), ReaderOptions("grc")
        )
        corpus, skipped_files = clean_documents(documents, 0, "grc")
        assert len(corpus.documents) + len(skipped_files) == len(documents)
        assert corpus.sentence_lengths.sum() == len(corpus.chunks)
        assert corpus.sentence_word_counts.all()


@pytest.mark.parametrize("name", ["diorisis.xml", "diorisis.json", "treebank.xml", "treebank.conllu"])
def test_treebank_reader_returns_tags(name):
    (document,) = read_documents(InputFile(Path(name), FILES[name]), ReaderOptions("grc", with_tags=True))
    tags = ["article", "noun", "verb", "punct"] if "diorisis" in name else TAGS
    assert [sentence[:2] for sentence in document.tagged_sentences] == [
        ([word for word, _ in sentence], tags) for sentence in TAGGED
    ]
