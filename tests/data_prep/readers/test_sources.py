import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.sources import SOURCES
from stichos.data_prep.treebanks.loading import load_treebank
from tests.support.data import format_as_tei, read_cleaned_sentences, write_file
from tests.support.processes import find_free_port


@pytest.fixture
def mirror_directory(tmp_path, monkeypatch):
    """The directory served by a download mirror on loopback."""
    directory = tmp_path / "served"
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("STICHOS_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("STICHOS_DOWNLOADS", str(tmp_path / "downloads"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield directory
        server.shutdown()


def publish_archive(mirror_directory, name, directory, archive_format="gztar"):
    archive = shutil.make_archive(str(mirror_directory / "archive"), archive_format, directory.parent, directory.name)
    return (mirror_directory / archive).rename(mirror_directory / SOURCES[name].file_name)


def test_resolve_source_downloads_once_and_logs_licence(mirror_directory, tmp_path, caplog, capsys):
    write_file(tmp_path / "repository" / "data" / "tlg1" / "a.xml", format_as_tei("ἕν."))
    write_file(tmp_path / "repository" / "text" / "a.txt", "ἀντίγραφον.")
    archive = publish_archive(mirror_directory, "first1k", tmp_path / "repository")
    with caplog.at_level("INFO", "stichos"):
        assert read_cleaned_sentences("first1k") == ["ἕν."]
    assert "CC BY-SA 4.0" in caplog.text
    assert "100%" in capsys.readouterr().err
    archive.unlink()
    assert read_cleaned_sentences("first1k") == ["ἕν."]


def test_load_treebank_accepts_source_name(mirror_directory, toy):
    directory = mirror_directory / "UD"
    directory.mkdir()
    for file in toy.treebank.iterdir():
        shutil.copy(file, directory / file.name.replace("toy-", "grc_proiel-ud-"))
    publish_archive(mirror_directory, "grc_proiel", directory)
    named, local = (load_treebank([entry], "grc") for entry in ("grc_proiel", str(toy.treebank)))
    assert (named.train, named.dev, named.test) == (local.train, local.dev, local.test)


def test_resolve_source_checks_pinned_digest(mirror_directory, tmp_path, monkeypatch):
    archive = publish_archive(
        mirror_directory, "diorisis", write_file(tmp_path / "texts" / "a.xml", format_as_tei("ἕν.")).parent, "zip"
    )
    with pytest.raises(InputError, match="SHA256"):
        read_cleaned_sentences("diorisis")
    pinned = replace(SOURCES["diorisis"], sha256=hashlib.sha256(archive.read_bytes()).hexdigest())
    monkeypatch.setitem(SOURCES, "diorisis", pinned)
    assert read_cleaned_sentences("diorisis") == ["ἕν."]


@pytest.mark.parametrize("cause", ["connection failed", "returned HTTP 404", "not an archive"])
def test_download_error_names_url_and_target_path(mirror_directory, tmp_path, monkeypatch, cause):
    source = SOURCES["perseus"]
    if cause == "connection failed":
        monkeypatch.setenv("STICHOS_MIRROR", f"http://user:secret@127.0.0.1:{find_free_port()}")
    elif cause == "not an archive":
        write_file(mirror_directory / source.file_name, "<html>Please log in</html>")
    with pytest.raises(InputError, match=cause) as error:
        read_cleaned_sentences("perseus")
    target = tmp_path / "downloads" / source.file_name
    assert str(error.value).endswith(f"Fetch {source.url} and save it as {target}")
    assert "secret" not in str(error.value)
    assert not list(target.parent.glob("*"))

    write_file(tmp_path / "repository" / "data" / "a.xml", format_as_tei("ἕν."))
    publish_archive(mirror_directory, "perseus", tmp_path / "repository").rename(target)
    assert read_cleaned_sentences("perseus") == ["ἕν."]


def test_resolve_source_prefers_local_directory(mirror_directory, tmp_path):
    write_file(tmp_path / "perseus" / "a.txt", "ἴδιον.")
    assert read_cleaned_sentences("perseus") == ["ἴδιον."]
