"""Streams text for tagging, sentence by sentence and in its original spelling."""

import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import regex

from stichos.data_prep.config import Language
from stichos.data_prep.errors import (
    InputError,
    NotCorpusTextError,
    SkippedFile,
    SkipReason,
    log_skipped_files,
    make_no_usable_text_error,
)
from stichos.data_prep.readers.beta_code import convert_to_greek
from stichos.data_prep.readers.conllu import ConlluSentence, is_conllu, parse_conllu
from stichos.data_prep.readers.dispatch import CORPUS_SUFFIXES, is_streamable, read_documents
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.readers.plain import is_ascii_greek
from stichos.data_prep.storage import files
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.text.segmentation import SENTENCE_BREAK, Word, check_script, split_sentences

TextInput = str | os.PathLike[str] | IO[bytes]

# The last whitespace that does not follow a hyphen (ASCII, U+2010 or soft).
_LAST_WHITESPACE = regex.compile(rb"(?r)(?<=[^-\s])(?<!\xe2\x80\x90|\xc2[\xad\xa0])\s")
_SCRIPT_CHECK_SENTENCES = 1000


class InputSentence(NamedTuple):
    words: list[Word]
    conllu_sentence: ConlluSentence | None = None
    """The original lines, if the input is CoNLL-U."""
    text_index: int = 0
    """The index of the source text, when several are tagged together."""


def get_file_or_stdin(file: Path | None) -> TextInput:
    return sys.stdin.buffer if file is None or str(file) == "-" else file


def stream_sentences(source: TextInput, language: Language, enclitics: EncliticSplitter) -> Iterator[InputSentence]:
    """A `str` is the text itself. Plain text and CoNLL-U are read in blocks; other formats are read per file."""
    for name, parts in _iterate_texts(source, language):
        first = next(parts, "")
        parts = itertools.chain([first], parts)
        if files.get_format_suffix(name) == ".conllu" or is_conllu(first):
            parsed = parse_conllu(_iterate_lines(parts), name)
            sentences = (InputSentence(sentence.get_words(), sentence) for sentence in parsed)
            sample = list(itertools.islice(sentences, _SCRIPT_CHECK_SENTENCES))
            check_script("".join(word.form for sentence in sample for word in sentence.words), language, name)
            yield from itertools.chain(sample, sentences)
            continue
        if is_ascii_greek(first, language):
            first, parts = convert_to_greek(first), map(convert_to_greek, parts)
        check_script(first, language, name)
        yield from (InputSentence(enclitics.split_words(words)) for words in split_sentences(parts, language))


def _iterate_texts(source: TextInput, language: Language) -> Iterator[tuple[Path, Iterator[str]]]:
    if isinstance(source, str):
        yield Path("the text"), _decode_blocks([source.encode(errors="surrogatepass")], "the text")
    elif isinstance(source, io.TextIOBase):
        raise InputError("the stream yields text, not bytes. Open the file with 'rb', or pass its Path.")
    elif not isinstance(source, os.PathLike):
        yield (name := Path("the input")), _decode_blocks(files.read_blocks(name, source), name)
    elif (path := Path(source)).exists() and not (path.is_dir() or files.is_archive(path)) and is_streamable(path):
        yield path, _decode_blocks(files.stream_file(path), path)
    else:
        yield from _iterate_file_texts(path, language)


def _iterate_file_texts(path: Path, language: Language) -> Iterator[tuple[Path, Iterator[str]]]:
    has_text, skipped_files = False, []
    for file in files.find_files(str(path), CORPUS_SUFFIXES).read_files():
        if isinstance(file, SkippedFile):
            if file.reason == SkipReason.UNREADABLE:
                raise InputError(file.message)
            skipped_files.append(file)
            continue
        try:
            if is_streamable(file.path):
                texts = [files.decode_text(file.content, file.path)]
            else:
                documents = read_documents(file, ReaderOptions(language))
                texts = [SENTENCE_BREAK.join(document.passages) for document in documents]
        except NotCorpusTextError as error:
            skipped_files.append(SkippedFile(str(file.path), error.reason, str(error)))
            continue
        has_text = True
        yield from ((file.path, iter([text])) for text in texts)
    if skipped_files and not has_text:
        raise make_no_usable_text_error(str(path), skipped_files)
    log_skipped_files(skipped_files)


def _decode_blocks(blocks: Iterable[bytes], name: object) -> Iterator[str]:
    """Yield parts that end at whitespace, so that no character or hyphenated word spans two parts."""
    pending: list[bytes] = []
    line, previous_tail = 1, b""
    for block, next_block in itertools.pairwise(itertools.chain(blocks, [b""])):
        # A multibyte hyphen may start in the previous block.
        whitespace = _LAST_WHITESPACE.search(previous_tail + block, pos=len(previous_tail)) if next_block else None
        split_index = whitespace.start() - len(previous_tail) if whitespace else len(block)
        previous_tail = (previous_tail + block[-3:])[-3:]
        if next_block and not whitespace:
            pending.append(block)
            continue
        part, pending = b"".join([*pending, block[:split_index]]), [block[split_index:]]
        yield files.decode_text(part, name, first_line=line)
        line += part.count(b"\n")


def _iterate_lines(parts: Iterable[str]) -> Iterator[str]:
    remainder = ""
    for part in parts:
        *lines, remainder = (remainder + part).split("\n")
        yield from lines
    yield remainder
