"""Reads the Diorisis corpus in XML or JSON. Its forms are in Beta Code, and it has its own tag set."""

import sys
from collections.abc import Iterable
from typing import Any

from stichos.data_prep.errors import InputError, NotCorpusTextError, SkipReason
from stichos.data_prep.readers.beta_code import convert_word_to_greek
from stichos.data_prep.readers.document import Document, ReaderOptions, TaggedSentence
from stichos.data_prep.readers.tabular import parse_json
from stichos.data_prep.readers.xml import Element
from stichos.data_prep.storage.files import InputFile

_PUNCTUATION_TAG = "punct"
# The closest UPOS tag. Diorisis does not distinguish coordinating from subordinating conjunctions.
DIORISIS_TO_UPOS = {
    _PUNCTUATION_TAG: "PUNCT",
    "adjective": "ADJ",
    "adverb": "ADV",
    "article": "DET",
    "conjunction": "CCONJ",
    "interjection": "INTJ",
    "noun": "NOUN",
    "numeral": "NUM",
    "particle": "PART",
    "preposition": "ADP",
    "pronoun": "PRON",
    "proper": "PROPN",
    "verb": "VERB",
}


def is_diorisis(root: Element) -> bool:
    return root.find("text/body/sentence") is not None


def read_diorisis_xml(root: Element, file: InputFile, options: ReaderOptions) -> Document:
    def parse_token(element: Element) -> tuple[str, str | None]:
        if element.tag == "punct":
            return element.get("mark", ""), _PUNCTUATION_TAG
        lemma = element.find("lemma")
        return element.get("form", ""), None if lemma is None else lemma.get("POS")

    sentences = (_build_sentence(map(parse_token, node.iter("word", "punct"))) for node in root.iter("sentence"))
    return options.make_treebank_document(file.path, sentences)


def read_diorisis_json(file: InputFile, options: ReaderOptions) -> list[Document]:
    def parse_token(entry: dict[str, Any]) -> tuple[str, str | None]:
        tag = _PUNCTUATION_TAG if entry["type"] == "punct" else (entry.get("lemma") or {}).get("POS")
        return entry.get("form") or "", tag

    content = parse_json(options.decode_file(file), file)
    if not isinstance(content, dict) or not isinstance(content.get("sentences"), list):
        raise NotCorpusTextError(SkipReason.METADATA, f"{file.path} is not Diorisis JSON. Convert it to JSON Lines.")
    sentences = []
    for number, sentence in enumerate(content["sentences"], start=1):
        try:
            sentences.append(_build_sentence(map(parse_token, sentence["tokens"])))
        except (KeyError, TypeError, AttributeError, UnicodeError):
            raise InputError(f"{file.path}, sentence {number}: `tokens` is not in Diorisis format. Fix it.") from None
    return [options.make_treebank_document(file.path, sentences)]


def _build_sentence(tokens: Iterable[tuple[str, str | None]]) -> TaggedSentence:
    sentence = TaggedSentence([], [])
    for form, tag in tokens:
        form.encode()  # Raises on a lone surrogate, which JSON allows.
        words = list(form.replace(" ", "")) if tag == _PUNCTUATION_TAG else convert_word_to_greek(form).split()
        sentence.words.extend(words)
        sentence.tags.extend([sys.intern(tag) if tag and tag in DIORISIS_TO_UPOS else ""] * len(words))
    return sentence
