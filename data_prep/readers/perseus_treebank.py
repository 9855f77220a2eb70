"""Reads the XML of the Perseus, Gorman and Pedalion dependency treebanks, and maps their tags to UPOS."""

import re
import sys

from stichos.data_prep.readers.document import Document, ReaderOptions, TaggedSentence
from stichos.data_prep.readers.xml import Element, check_entities
from stichos.data_prep.storage.files import InputFile

# Keyed by the first letter of `postag`. Pedalion uses `b` for coordinating conjunctions.
_UPOS = {
    "a": "ADJ",
    "b": "CCONJ",
    "c": "CCONJ",
    "d": "ADV",
    "e": "INTJ",
    "g": "PART",
    "i": "INTJ",
    "l": "DET",
    "m": "NUM",
    "n": "NOUN",
    "p": "PRON",
    "r": "ADP",
    "t": "VERB",
    "u": "PUNCT",
    "v": "VERB",
    "x": "X",
}
_ELLIPSIS = re.compile(r"\[\d+\]")


def read_perseus_treebank(root: Element, file: InputFile, options: ReaderOptions) -> Document:
    sentences = [_parse_sentence(sentence) for sentence in root.iter("{*}sentence")]
    check_entities("".join(word for sentence in sentences for word in sentence.words), file)
    return options.make_treebank_document(file.path, sentences)


def _parse_sentence(element: Element) -> TaggedSentence:
    """Drop words that annotators inserted, and rejoin Greek words that they split, as UD does."""
    words: list[str] = []
    analyses: list[tuple[str, str]] = []
    for word in element.iter("{*}word"):
        form = " ".join(word.get("form", "").split())
        if not form or word.get("artificial") or word.get("insertion_id") or _ELLIPSIS.fullmatch(form):
            continue
        is_second_half = form[0] == "-" and form[1:2].isalpha()
        follows_first_half = bool(words) and words[-1][-1] == "-" and words[-1][0].isalpha()
        if words and not form.isascii() and (is_second_half or follows_first_half):
            form = words.pop().removesuffix("-") + form.removeprefix("-")
            analyses.pop()
        words.append(form.removeprefix("-") if is_second_half else form)
        analyses.append((_get_upos(word), sys.intern("".join(word.get("postag", "").split()))))
    return TaggedSentence(words, [upos for upos, _ in analyses], [xpos for _, xpos in analyses])


def _get_upos(word: Element) -> str:
    letter = word.get("postag", "")[:1]
    if letter == "c" and word.get("relation", "").startswith("AuxC"):
        return "SCONJ"
    return _UPOS.get(letter, "")
