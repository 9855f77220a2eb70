"""The input options and output types that all readers share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stichos.data_prep.config import Language
from stichos.data_prep.storage.files import InputFile, decode_text, strip_compression_suffix
from stichos.data_prep.text.segmentation import SENTENCE_BREAK

_PART_OF_WORK = re.compile(r"\.part\..*")
# The author and work ids at the start of a CTS file name, such as tlg0012.tlg001 in tlg0012.tlg001.perseus-grc2.
_CTS_WORK = re.compile(r"(?:tlg|phi|stoa|pta|ogl|ggm)\d{4}[a-z]?\.[a-zA-Z]+\d+[a-z]?(?=\.)")
_DIORISIS_NAME = re.compile(r"\((\d{4})\) - .*\((\d{3})\)\.")


class TaggedSentence(NamedTuple):
    words: list[str]
    tags: list[str]
    xpos: Sequence[str] = ()
    feats: Sequence[str] = ()
    """The CoNLL-U column. `feats` and `xpos` are empty if the file has no values for them."""
    written: Sequence[str] = ()
    """Each word's substring of the running text, with its trailing space. Empty if all words are space-separated.

    A multiword token that is not the concatenation of its words, such as French "du", is assigned to its last word.
    """

    def get_written_parts(self) -> Sequence[str]:
        return self.written or [f"{word} " for word in self.words]

    def get_running_text(self) -> str:
        return "".join(self.get_written_parts()).rstrip()


@dataclass(frozen=True)
class Document:
    path: Path
    work: str
    """Documents with the same `work` are assigned to the same split."""
    passages: list[str]
    """Running text. Text is missing between consecutive passages."""
    tagged_sentences: list[TaggedSentence] = field(default_factory=list)
    """Set only if `ReaderOptions.with_tags` is true. An untagged word has the tag ""."""


@dataclass(frozen=True)
class ReaderOptions:
    language: Language
    encoding: str = "utf-8"
    with_tags: bool = False
    encoding_hint: str = "Save it as UTF-8."

    def decode_file(self, file: InputFile) -> str:
        return decode_text(file.content, file.path, self.encoding, self.encoding_hint)

    def make_treebank_document(self, path: Path, sentences: Iterable[TaggedSentence]) -> Document:
        """The document has tagged sentences if `with_tags` is true, and running text otherwise."""
        work, nonempty = get_work_id(path), (sentence for sentence in sentences if sentence.words)
        if self.with_tags:
            return Document(path, work, [], list(nonempty))
        return Document(path, work, [SENTENCE_BREAK.join(" ".join(sentence.words) for sentence in nonempty)])


def get_work_id(path: Path) -> str:
    """Equal for all editions of a catalogued work, and for all files named NAME.part.* in one directory."""
    if cts_match := _CTS_WORK.match(path.name):
        return cts_match[0]
    if diorisis_match := _DIORISIS_NAME.search(path.name):
        return f"tlg{diorisis_match[1]}.tlg{diorisis_match[2]}"
    name = strip_compression_suffix(path)
    return str(name.with_name(_PART_OF_WORK.sub("", name.stem) or name.stem))
