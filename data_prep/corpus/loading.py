"""Reads and cleans corpus files in parallel batches, and merges the batches."""

import itertools
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stichos.data_prep import parallel
from stichos.data_prep.config import NEW_TESTAMENT, DataConfig
from stichos.data_prep.corpus.cleaning import clean_documents
from stichos.data_prep.corpus.corpus import Corpus, merge_corpora
from stichos.data_prep.errors import InputError, SkippedFile, log_skipped_files, make_no_usable_text_error
from stichos.data_prep.parallel import WorkerPoolFactory
from stichos.data_prep.readers import sblgnt
from stichos.data_prep.readers.dispatch import CORPUS_SUFFIXES, read_documents, skip_file_or_raise
from stichos.data_prep.readers.document import Document, ReaderOptions
from stichos.data_prep.readers.sources import resolve_source
from stichos.data_prep.storage.files import FileSet, InputFile
from stichos.data_prep.text.arrays import match_regex
from stichos.data_prep.text.normalization import build_normalizer, normalize_forms

MAX_CORPUS_WORDS = 100_000_000
MAX_CHUNK_CHARACTERS = 10_000

_BATCH_BYTES = 2**23
_WHITESPACE = re.compile(r"\s")


class _FileBatch(NamedTuple):
    source_index: int
    files: list[InputFile | SkippedFile]
    is_new_testament: bool


def read_batches(
    sources: list[FileSet],
    options: ReaderOptions,
    open_pool: WorkerPoolFactory,
    skipped_by_source: list[list[SkippedFile]],
    name: str,
) -> Iterator[Corpus]:
    """Yield cleaned, unnormalized batches and append to `skipped_by_source`. Errors refer to the input as `name`."""
    is_empty = True
    results = parallel.map_in_parallel(partial(_read_batch, options), _make_file_batches(sources), open_pool)
    for source_index, corpus, skipped_files in results:
        skipped_by_source[source_index] += skipped_files
        if corpus.documents:
            is_empty = False
            yield corpus
    if is_empty:
        raise make_no_usable_text_error(name, list(dict.fromkeys(itertools.chain(*skipped_by_source))))


def merge_batches(batches: Iterable[Corpus], name: str) -> Corpus:
    """Raises InputError, which refers to the input as `name`, as soon as `batches` exceed MAX_CORPUS_WORDS."""
    parts, word_count = [], 0
    for batch in batches:
        parts.append(batch)
        if (word_count := word_count + len(batch.chunks)) > MAX_CORPUS_WORDS:
            raise InputError(f"{name} contains more than {MAX_CORPUS_WORDS:,} words. Pass a subset of its files.")
    return merge_corpora(parts)


def read_sentences(config: DataConfig, skipped_files: list[SkippedFile]) -> Iterator[list[str]]:
    """Yield batches of normalized sentences in file order, including duplicates. Appends to `skipped_files`."""
    normalizer = build_normalizer(config.language, lowercase=config.lowercase, strip_accents=config.strip_accents)
    for batch in _read_sources(config, skipped_files, parallel.open_process_pool):
        yield _format_sentences(batch, normalize_forms(batch.forms, normalizer, config.language))


def read_corpus(config: DataConfig) -> Corpus:
    """Read the whole corpus in its original spelling, including duplicates. Logs the skipped files."""
    skipped_files: list[SkippedFile] = []
    corpus = merge_batches(_read_sources(config, skipped_files, parallel.open_thread_pool), "the text")
    log_skipped_files(skipped_files)
    return corpus


def _read_sources(config: DataConfig, skipped: list[SkippedFile], open_pool: WorkerPoolFactory) -> Iterator[Corpus]:
    sources = [resolve_source(entry, CORPUS_SUFFIXES) for entry in config.corpus]
    options = ReaderOptions(config.language, config.encoding, encoding_hint="Save it as UTF-8, or give --encoding.")
    skipped += [file for source in sources for file in source.unsupported_files]
    return read_batches(sources, options, open_pool, [skipped] * len(sources), "the input")


def _format_sentences(corpus: Corpus, forms: pa.Array) -> list[str]:
    is_attached = match_regex(forms, "^[,.;·]*$")
    spaced = pc.if_else(is_attached, forms, pc.binary_join_element_wise("", forms, " "))
    sentences = pa.LargeListArray.from_arrays(corpus.sentence_bounds, spaced.take(corpus.chunks))
    return pc.utf8_ltrim(pc.binary_join(sentences, ""), " ").to_pylist()


def _make_file_batches(sources: Iterable[FileSet]) -> Iterator[_FileBatch]:
    def get_size(file: InputFile | SkippedFile) -> int:
        return len(file.content) if isinstance(file, InputFile) else 0

    for index, source in enumerate(sources):
        is_new_testament = source.name == NEW_TESTAMENT and source.paths == sblgnt.list_book_files()
        for files in parallel.batch_by_size(source.read_files(), get_size, _BATCH_BYTES):
            yield _FileBatch(index, files, is_new_testament)


def _read_batch(options: ReaderOptions, batch: _FileBatch) -> tuple[int, Corpus, list[SkippedFile]]:
    documents: list[Document] = []
    skipped_files = []
    for file in batch.files:
        if isinstance(file, SkippedFile):
            skipped_files.append(file)
            continue
        try:
            found = [sblgnt.read_book(file)] if batch.is_new_testament else read_documents(file, options)
            documents += [_check_chunk_length(document) for document in found or [Document(file.path, "", [])]]
        except InputError as error:
            skipped_files.append(skip_file_or_raise(file, error))
    corpus, empty_documents = clean_documents(documents, batch.source_index, options.language)
    # A tabular file may contain many works, and is skipped only if all of them are empty.
    read_paths = {str(document.path) for document in corpus.documents}
    skipped_files += {record.file: record for record in empty_documents if record.file not in read_paths}.values()
    return batch.source_index, corpus, skipped_files


def _check_chunk_length(document: Document) -> Document:
    # An overlong chunk fills at least one window of `step` characters, so most texts need no `split`.
    step = MAX_CHUNK_CHARACTERS // 2
    for passage in document.passages:
        is_spaced = all(_WHITESPACE.search(passage, end - step, end) for end in range(step, len(passage) + 1, step))
        if not is_spaced and max(map(len, passage.split())) > MAX_CHUNK_CHARACTERS:
            raise InputError(f"{document.path} has over {MAX_CHUNK_CHARACTERS:,} characters with no space. Remove it.")
    return document
