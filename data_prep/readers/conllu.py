"""A CoNLL-U parser. It replaces the `conllu` library so that errors can include the line number."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import Document, ReaderOptions, TaggedSentence
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.segmentation import Word

ID, FORM, UPOS, XPOS, FEATS, MISC = 0, 1, 3, 4, 5, 9
NO_SPACE = "SpaceAfter=No"
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+([-.])([0-9]{1,9})")
_FIRST_ROW = re.compile(r"\s*+(?:#.*\n\s*+)*+[01](?:[-.][0-9]+)? *(?:\t[^\t\n]*){7}")


class ConlluSentence(NamedTuple):
    """One sentence with all its lines, so that it can be written back."""

    lines: list[str | list[str]]
    """A string for each comment, and a list of columns for each row."""

    @property
    def word_rows(self) -> list[list[str]]:
        return [row for row in self.lines if isinstance(row, list) and row[ID].isdigit()]

    def iterate_tokens(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        """Yield each surface token's row with the rows of its syntactic words."""
        words, last_in_range = self.word_rows, 0
        for row in self.lines:
            if isinstance(row, list) and "." not in row[ID]:
                first, _, last = row[ID].partition("-")
                if int(first) > last_in_range:
                    last_in_range = int(last or first)
                    yield row, words[int(first) - 1 : last_in_range]

    def get_words(self) -> list[Word]:
        ids_without_space = {
            word[ID]
            for token, words in self.iterate_tokens()
            for word in (words if NO_SPACE in token[MISC].split("|") else words[:-1])
        }
        return [Word(row[FORM], row[ID] not in ids_without_space) for row in self.word_rows]

    def get_written_parts(self) -> Sequence[str]:
        """The value of `TaggedSentence.written`."""
        rows = (row for row in self.lines if isinstance(row, list))
        if not any("-" in row[ID] or NO_SPACE in row[MISC] for row in rows):
            return ()
        parts = [row[FORM] for row in self.word_rows]
        for token, words in self.iterate_tokens():
            if words:
                first, end = int(words[0][ID]) - 1, int(words[-1][ID])
                if "".join(parts[first:end]) != token[FORM]:
                    parts[first:end] = [""] * (end - first - 1) + [token[FORM]]
                parts[end - 1] += "" if NO_SPACE in token[MISC].split("|") else " "
        return list(map(sys.intern, parts))


def is_conllu(text: str) -> bool:
    return bool(_FIRST_ROW.match(text))


def read_conllu_file(file: InputFile, options: ReaderOptions) -> list[Document]:
    """Tagged sentences contain syntactic words; running text contains the multiword tokens instead."""
    parsed = parse_conllu(options.decode_file(file).split("\n"), file.path, options.with_tags)
    if options.with_tags:
        sentences = to_tagged_sentences(parsed, file.path)
    else:
        sentences = [TaggedSentence([token[FORM] for token, _ in sentence.iterate_tokens()], []) for sentence in parsed]
    return [options.make_treebank_document(file.path, sentences)]


def to_tagged_sentences(conllu_sentences: Iterable[ConlluSentence], name: object) -> list[TaggedSentence]:
    sentences = []
    for sentence in conllu_sentences:
        if rows := sentence.word_rows:
            columns = ([sys.intern(row[column]) for row in rows] for column in (FORM, UPOS, XPOS, FEATS))
            words, tags, xpos, feats = columns
            sentences.append(TaggedSentence(words, tags, xpos, feats, sentence.get_written_parts()))
    if not sentences:
        raise InputError(f"{name} contains no sentence. Check that it is CoNLL-U.")
    empty_columns: dict[str, Any] = {
        column: ()
        for column in ("xpos", "feats")
        if all(value == "_" for tagged in sentences for value in getattr(tagged, column))
    }
    return [tagged._replace(**empty_columns) for tagged in sentences]


def parse_conllu(lines: Iterable[str], name: object, with_tags: bool = False) -> Iterator[ConlluSentence]:
    """Detached comments belong to the next sentence. Trailing comments form a sentence without words."""
    sentence, last_id = ConlluSentence([]), 0
    for line_number, line in enumerate(lines, start=1):
        line = line.strip()
        if line.startswith("#"):
            sentence.lines.append(line)
        elif line:
            columns = [column.strip() for column in line.split("\t")]
            is_word = not _RANGE_OR_EMPTY_NODE.fullmatch(columns[ID])
            if error := _find_row_error(columns, last_id + 1 if is_word else None, with_tags):
                raise InputError(f"{name}, line {line_number}: {error}")
            last_id += is_word
            sentence.lines.append([column or "_" for column in columns])
        elif last_id:
            yield sentence
            sentence, last_id = ConlluSentence([]), 0
    if sentence.lines:
        yield sentence


def _find_row_error(columns: list[str], expected_id: int | None, with_tags: bool) -> str | None:
    if len(columns) != 10:
        return f"found {len(columns)} columns. A CoNLL-U word has 10, separated by tabs."
    word_id, form, _, tag = columns[:4]
    if expected_id is None:
        return None
    if word_id != str(expected_id):
        return f"expected word {expected_id}, found {word_id!r}. Fix the ID, or add the missing blank line."
    if not form:
        return "the word's form is empty. Fill in column 2."
    if with_tags and tag in ("", "_"):
        return f"{form!r} has no UPOS tag. Fill in column 4."
    return None
