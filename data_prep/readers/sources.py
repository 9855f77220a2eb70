"""The registry of corpora and treebanks that can be requested by name, and their download."""

import logging
import os
import re
import tarfile
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stichos.data_prep.config import NEW_TESTAMENT
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.files import FileSet, find_files, hash_file

logger = logging.getLogger("stichos")


@dataclass(frozen=True)
class DatasetSource:
    url: str
    file_name: str
    member_pattern: str
    """Selects the texts in the archive; repositories also contain copies and drafts."""
    licence: str
    sha256: str | None = None


def _make_github_source(repository: str, commit: str, licence: str, member_pattern: str = "*/data/*") -> DatasetSource:
    """Pinned by `commit` without a digest, since GitHub's archives are not byte-stable."""
    file_name = f"{repository.partition('/')[2]}-{commit}.tar.gz"
    return DatasetSource(f"https://github.com/{repository}/archive/{commit}.tar.gz", file_name, member_pattern, licence)


def _make_ud_source(name: str, commit: str, licence: str) -> DatasetSource:
    return _make_github_source(f"UniversalDependencies/UD_{name}", commit, licence, "*-ud-*.conllu")


_PERSEUS_LICENCE = "CC BY-SA; the Perseus Digital Library"
_OGL_LICENCE = "CC BY-SA 4.0; Open Greek and Latin"
_TESSERAE_LICENCE = "UB Public License 1.0; the Tesserae Project and the CLTK"
_NEW_TESTAMENT_LICENCE = "The SBLGNT's own licence for the text, and CC BY-SA 3.0 for the tags; J. Tauber and MorphGNT"
_UD_LICENCE = re.compile(rb"=== Machine-readable metadata.*\n(?:.*\n){0,30}?License:(.+)")
SOURCES = {
    "perseus": _make_github_source(
        "PerseusDL/canonical-greekLit", "01b725d835e6e733062ffd79e0efdbae1ba06e5c", _PERSEUS_LICENCE
    ),
    "first1k": _make_github_source(
        "OpenGreekAndLatin/First1KGreek", "03776b39f4047c5cff06f5296fae4b2bae4b08fb", _OGL_LICENCE
    ),
    "diorisis": DatasetSource(
        "https://ndownloader.figshare.com/files/11296247",
        "Diorisis.zip",
        "*.xml",
        "CC BY-SA 3.0 US; A. Vatri and B. McGillivray",
        "fb32b7ff4bcfc433f1234aff8134096f524c9a32accbfdf0a072df4a5f019b65",
    ),
    "tesserae-greek": _make_github_source(
        "cltk/grc_text_tesserae", "6ca055c61a668b5625a9f418d9e37ed9e96d1071", _TESSERAE_LICENCE, "*.tess"
    ),
    "tesserae-latin": _make_github_source(
        "cltk/lat_text_tesserae", "a1d2ae3564ed4de83220d6fd2bb8c28ab1b5b821", _TESSERAE_LICENCE, "*.tess"
    ),
    "perseus-latin": _make_github_source(
        "PerseusDL/canonical-latinLit", "422896dde7f07509f151d18bb5fe351b77458748", _PERSEUS_LICENCE
    ),
    "patrologia-latina": _make_github_source(
        "OpenGreekAndLatin/patrologia_latina-dev", "7bd05c3fc6c7a19cc1463e910d4329f837d94021", _OGL_LICENCE
    ),
    "grc_perseus": _make_ud_source(
        "Ancient_Greek-Perseus",
        "9003ca40dcf10f9bf51d4fb33656c30e934d27f9",
        "CC BY-NC-SA 2.5; G. Celano and the AGDT annotators",
    ),
    "grc_proiel": _make_ud_source(
        "Ancient_Greek-PROIEL",
        "a4e4884cfc8ecdbfad8a689f5b0aaa165f7d41a2",
        "CC BY-NC-SA 3.0; D. Haug and the PROIEL annotators",
    ),
    "la_perseus": _make_ud_source(
        "Latin-Perseus", "ab43a1406659e2cff73605e7aa6eb81aeebd6f5e", "CC BY-NC-SA 2.5; G. Celano and the LDT annotators"
    ),
}


def is_source_name(entry: str) -> bool:
    """An existing file or directory takes precedence over a source of the same name."""
    return entry == NEW_TESTAMENT or (entry in SOURCES and not Path(entry).exists())


def find_licence(entry: str) -> str | None:
    """The licence of a named source, or the one in a Universal Dependencies treebank's README."""
    if is_source_name(entry):
        return _NEW_TESTAMENT_LICENCE if entry == NEW_TESTAMENT else SOURCES[entry].licence
    readmes = (file for name in ("README.md", "README.txt") if (file := Path(entry) / name).is_file())
    match = _UD_LICENCE.search(b"".join(file.read_bytes() for file in readmes))
    return match[1].decode(errors="replace").strip() if match else None


def resolve_source(entry: str, suffixes: Collection[str]) -> FileSet:
    """Resolve a path, directory, glob or source name. A named source is downloaded on first use."""
    if entry == NEW_TESTAMENT:
        from stichos.data_prep.readers.sblgnt import list_book_files

        return FileSet(entry, list_book_files(), suffixes, is_explicit=True)
    if not is_source_name(entry):
        return find_files(entry, suffixes)
    source = SOURCES[entry]
    logger.info("Data: %s is under %s", entry, source.licence)
    archive = _download_source(entry, source)
    return FileSet(entry, [archive], suffixes, is_explicit=True, member_pattern=source.member_pattern)


def _download_source(name: str, source: DatasetSource) -> Path:
    import pooch

    path = Path(os.environ.get("STICHOS_DOWNLOADS") or pooch.os_cache("stichos")).expanduser() / source.file_name
    if path.exists():
        if source.sha256 and hash_file(path) != source.sha256:
            raise InputError(f"{path} does not match the pinned SHA-256 of {name}. Delete it, or pass its path.")
        return path
    mirror = os.environ.get("STICHOS_MIRROR")
    url = f"{mirror.rstrip('/')}/{source.file_name}" if mirror else source.url
    logger.info("Data: downloading %s to %s", name, path)

    def download_archive(url: str, temporary_path: str, cache: Any) -> None:
        pooch.HTTPDownloader(progressbar=True)(url, temporary_path, cache)
        # Prevents caching a proxy's login page.
        if not (zipfile.is_zipfile(temporary_path) or tarfile.is_tarfile(temporary_path)):
            raise ValueError("the response is not an archive")

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(url, source.sha256, path.name, path.parent, downloader=download_archive)
    except (OSError, ValueError, EOFError) as error:
        cause = _describe_download_error(error)
        raise InputError(f"{name} could not be downloaded: {cause}. Fetch {source.url} and save it as {path}") from None
    return path


def _describe_download_error(error: Exception) -> str:
    """A short description without the mirror's URL, which may contain a password."""
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server returned HTTP {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return "the connection failed or was interrupted"
    return getattr(error, "strerror", None) or str(error).partition(" (")[0]
