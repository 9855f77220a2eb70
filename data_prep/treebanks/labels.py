"""A tagger's class names: a UPOS tag, optionally joined to an XPOS tag or features, as in `NOUN|Case=Nom`."""

from collections.abc import Sequence
from typing import NamedTuple

from stichos.data_prep.config import Label
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.diorisis import DIORISIS_TO_UPOS
from stichos.data_prep.readers.document import TaggedSentence

PUNCTUATION_TAG = "PUNCT"


class Analysis(NamedTuple):
    """A column that the tagger does not predict is None."""

    upos: str
    xpos: str | None = None
    feats: str | None = None


def get_column(sentence: TaggedSentence, label: Label) -> Sequence[str]:
    return sentence.tags if label == "upos" else getattr(sentence, label)


def check_column(sentences: list[TaggedSentence], label: Label, name: object) -> None:
    if not all(get_column(sentence, label) for sentence in sentences):
        raise InputError(f"{name} lacks the column {label.upper()} in at least one file. Pass files that have it.")


def get_class_names(sentence: TaggedSentence, label: Label) -> list[str]:
    if label == "upos":
        return sentence.tags
    return [f"{tag}|{value}" for tag, value in zip(sentence.tags, get_column(sentence, label), strict=True)]


def parse_class_name(name: str, label: Label) -> Analysis:
    if label == "upos":
        return Analysis(DIORISIS_TO_UPOS[name], xpos=name) if name in DIORISIS_TO_UPOS else Analysis(name)
    upos, _, value = name.partition("|")
    return Analysis(upos, **{label: value or "_"})
