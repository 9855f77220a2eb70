import gzip
import shutil
import tarfile
import zipfile

import pytest

from stichos.data_prep.errors import InputError, SkippedFile, SkipReason
from stichos.data_prep.storage import files
from tests.support.data import read_cleaned_sentences, write_file


def read_words(entry, **settings):
    return sorted(" ".join(read_cleaned_sentences(entry, **settings)).split())


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "texts [new]"
    write_file(directory / "a.txt", "ἓν δύο")
    write_file(directory / "deep" / "b.TESS", "<auth. 1.1>\tτρία <καὶ>\n<auth. 1.2> τέτταρα\n")
    for ignored_name in ("README.txt", "LICENSE.txt", "notes.md", "._a.txt", ".git/c.txt", "__MACOSX/._d.txt"):
        write_file(directory / ignored_name, "σκύβαλα")
    return directory


WORDS = sorted(["ἓν", "δύο", "τρία", "καὶ", "τέτταρα"])


def test_find_files_follows_links_once_and_records_unsupported_files(directory, tmp_path):
    write_file(tmp_path / "elsewhere" / "c.txt", "πέντε")
    (directory / "link").symlink_to(tmp_path / "elsewhere")
    (directory / "loop").symlink_to(directory)
    skipped_files = []
    assert read_words(directory, skipped_files=skipped_files) == sorted([*WORDS, "πέντε"])
    assert [(record.file, record.reason) for record in skipped_files] == [(str(directory / "notes.md"), "other format")]


def test_find_files_expands_glob(directory):
    assert read_words(directory.parent / "texts*" / "**" / "*") == WORDS


def test_find_files_skips_output_directories(directory):
    for name in ("state.json", "config.yaml", "tagger/vocab.txt", "../mlartifacts/1/corpus.txt"):
        write_file(directory / "runs" / "first" / name, "σκύβαλα")
    assert read_words(directory) == WORDS


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_read_files_opens_archive(directory, tmp_path, archive_format):
    assert read_words(shutil.make_archive(str(tmp_path / "all"), archive_format, directory)) == WORDS


def test_read_files_does_not_extract_or_follow_archive_links(tmp_path):
    inner = write_file(tmp_path / "deep" / "a.txt", "ἕν")
    link = tarfile.TarInfo("link.txt")
    link.type, link.linkname = tarfile.SYMTYPE, str(write_file(tmp_path / "private.txt", "κρυπτόν"))
    with tarfile.open(inner.with_name("a.tar"), "w") as archive:
        archive.add(inner, "../escaped.txt")
        archive.addfile(link)
    assert read_words(inner.with_name("a.tar")) == ["ἕν"]
    assert not (tmp_path / "escaped.txt").exists()


def test_decode_text_requires_explicit_encoding(tmp_path):
    (tmp_path / "a.txt").write_bytes("1\nλόγος".encode("cp1253"))
    with pytest.raises(InputError, match=r"a\.txt, line 2: the bytes are not utf-8.*encoding"):
        read_words(tmp_path)
    assert read_words(tmp_path, encoding="cp1253") == ["λόγος"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", b"not a zip", "cannot be read"),
        ("a.tar.xz", b"not a tar", "cannot be read"),
        ("a.txt.gz", gzip.compress(b"text " * 100)[:-10], "cannot be read"),
        ("a.txt", "text".encode("utf-16-le"), "NUL"),
        ("a.xml", b"<TEI>\n<p></TEI>", "line 2, column 10: Opening and ending tag mismatch"),
        ("a.jsonl", b'{"text": "a"}\n{"text": }', "line 2, column 10"),
        ("a.jsonl", b'{"body": "a"}', "line 1 has no `text` column, only body"),
        ("a.jsonl", b'{"text": ["a"]}', "line 1: `text` is not text"),
        ("a.jsonl", b'{"text": "\\ud800"}', "line 1: `text` is not text"),
        ("a.jsonl", b"[" * 100_000, "nesting"),
        ("a.json", b'{"sentences": [{"tokens": [7]}]}', "sentence 1"),
        ("a.parquet", b"not a table", "cannot be read"),
        ("a.html", b"<div>" * 5000, "line 1: Excessive depth"),
        ("a.xml", b"<TEI>" * 5000, "line 1, .*Excessive depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_is_fatal_only_if_explicit(directory, name, content, message):
    (directory / "deep" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}") as error:
        read_cleaned_sentences(directory / "a.txt", directory / "deep" / name)
    skipped_files = []
    assert read_words(directory, skipped_files=skipped_files) == WORDS
    assert SkippedFile(str(directory / "deep" / name), SkipReason.UNREADABLE, str(error.value)) in skipped_files


def test_read_sentences_rejects_missing_or_unsupported_input(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_words(tmp_path / "missing")
    with pytest.raises(InputError, match="contains no file of these types"):
        read_words(tmp_path)
    with pytest.raises(InputError, match="cannot be read as running text"):
        read_words(write_file(tmp_path / "a.pdf", "ἕν"))


def test_chunk_length_limit_is_exact(tmp_path):
    assert len(read_words(write_file(tmp_path / "a.txt", "α" * 10_000 + " ἕν"))) == 2
    with pytest.raises(InputError, match="over 10,000 characters with no space"):
        read_words(write_file(tmp_path / "a.txt", "ἕν " + "α" * 10_001 + " ἕν"))


def test_read_file_enforces_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a " * 1000))
    with pytest.raises(InputError, match="more than 1,000 bytes"):
        read_words(tmp_path)


def test_read_file_enforces_expansion_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_UNCHECKED_EXPANSION_BYTES", 10**6)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b" " * 10**7))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(20):
            archive.writestr(f"{number}.txt", b" " * 900_000)
    for name in ("a.txt.gz", "a.zip"):
        with pytest.raises(InputError, match="over 200 times its size"):
            read_words(tmp_path / name)
