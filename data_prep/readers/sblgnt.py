"""Reads the demo data: the SBL Greek New Testament with MorphGNT's tags, from the `py-sblgnt` package."""

import re
from pathlib import Path

import pysblgnt

from stichos.data_prep.readers.document import Document, TaggedSentence
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.segmentation import ends_sentence

_DEV_BOOKS = ("2Co", "1Pe", "1Jn")
_TEST_BOOKS = ("Mk", "Heb", "Jas")

_UPOS = {
    "A-": "ADJ",
    "C-": "SCONJ",
    "D-": "ADV",
    "I-": "INTJ",
    "N-": "NOUN",
    "P-": "ADP",
    "RA": "DET",
    "RD": "PRON",
    "RI": "PRON",
    "RP": "PRON",
    "RR": "PRON",
    "V-": "VERB",
    "X-": "PART",
}
# MorphGNT has one tag for all conjunctions, and UPOS has two.
_COORDINATOR = re.compile("καί|δέ|τέ|ἀλλά|ἤ|οὐδέ|μηδέ|οὔτε|μήτε|εἴτε|γάρ|οὖν|μέν|ἄρα|διό|πλήν")


def list_book_files() -> list[Path]:
    return sorted((Path(pysblgnt.__file__).parent / "sblgnt").glob("*-morphgnt.txt"))


def _parse_book(path: Path, content: bytes) -> tuple[str, list[list[str]]]:
    # pysblgnt's own reader would decode with the locale's encoding.
    return path.name.split("-")[1], [line.split() for line in content.decode().splitlines()]


def read_book(file: InputFile) -> Document:
    book, rows = _parse_book(file.path, file.content)
    return Document(file.path, f"sblgnt/{book}", [" ".join(row[4] for row in rows)])


def read_splits() -> dict[str, list[TaggedSentence]]:
    """Split by book. Punctuation is omitted, so it does not inflate the accuracy."""
    splits: dict[str, list[TaggedSentence]] = {"train": [], "dev": [], "test": []}
    for path in list_book_files():
        book, rows = _parse_book(path, path.read_bytes())
        split = splits["dev" if book in _DEV_BOOKS else "test" if book in _TEST_BOOKS else "train"]
        analyses: list[tuple[str, str, str]] = []
        for number, (_, tag, parse, _, text, word, _, lemma) in enumerate(rows, start=1):
            analyses.append((word, _get_upos(tag, lemma), tag + parse))
            if number == len(rows) or ends_sentence(text, "grc"):
                split.append(TaggedSentence(*map(list, zip(*analyses, strict=True))))
                analyses = []
    return splits


def _get_upos(tag: str, lemma: str) -> str:
    if tag == "N-" and lemma[0].isupper():
        return "PROPN"
    if tag == "C-" and _COORDINATOR.fullmatch(lemma):
        return "CCONJ"
    return _UPOS[tag]
