"""Selects a reader by file suffix. Every reader has the signature `(InputFile, ReaderOptions) -> list[Document]`."""

from collections.abc import Callable
from pathlib import Path

from stichos.data_prep.errors import InputError, NotCorpusTextError, SkippedFile, SkipReason
from stichos.data_prep.readers import conllu, diorisis, html, perseus_treebank, plain, tabular, tei
from stichos.data_prep.readers.document import Document, ReaderOptions
from stichos.data_prep.readers.xml import get_local_name, parse_xml
from stichos.data_prep.storage.files import InputFile, get_format_suffix

_UNSUPPORTED_SUFFIXES = (".csv", ".tsv", ".rtf", ".pdf", ".doc", ".docx", ".odt", ".epub")


def _read_xml(file: InputFile, options: ReaderOptions) -> list[Document]:
    root = parse_xml(file, options)
    if get_local_name(root) == "treebank":
        return [perseus_treebank.read_perseus_treebank(root, file, options)]
    if diorisis.is_diorisis(root):
        return [diorisis.read_diorisis_xml(root, file, options)]
    if get_local_name(root).startswith(("TEI", "teiCorpus")):
        return [tei.read_tei(root, file, options)]
    raise NotCorpusTextError(SkipReason.METADATA, f"{file.path} is neither TEI nor a treebank. Pass the text files.")


READERS: dict[str, Callable[[InputFile, ReaderOptions], list[Document]]] = {
    ".txt": plain.read_plain_text,
    ".tess": plain.read_tesserae,
    **dict.fromkeys([".xml", ".tei"], _read_xml),
    **dict.fromkeys([".html", ".htm", ".xhtml"], html.read_html),
    ".json": diorisis.read_diorisis_json,
    **dict.fromkeys([".jsonl", ".ndjson"], tabular.read_json_lines),
    ".parquet": tabular.read_parquet,
    ".conllu": conllu.read_conllu_file,
}
CORPUS_SUFFIXES = tuple(READERS)
TREEBANK_SUFFIXES = (".conllu", ".xml", ".json")


def is_streamable(path: Path) -> bool:
    """True for CoNLL-U and plain text. A file with an unknown suffix counts as plain text."""
    suffix = get_format_suffix(path)
    return suffix in (".txt", ".conllu") or suffix not in (*READERS, *_UNSUPPORTED_SUFFIXES)


def read_documents(file: InputFile, options: ReaderOptions) -> list[Document]:
    suffix = get_format_suffix(file.path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{file.path}: {suffix} files cannot be read as running text. Save its text as .txt.")
    return READERS.get(suffix, plain.read_plain_text)(file, options)


def skip_file_or_raise(file: InputFile, error: InputError) -> SkippedFile:
    """Record `file` as skipped, or re-raise `error` if it is a read error in an explicitly listed file."""
    if isinstance(error, NotCorpusTextError):
        return SkippedFile(str(file.path), error.reason, str(error))
    if file.is_explicit:
        raise error
    return SkippedFile(str(file.path), SkipReason.UNREADABLE, str(error))
