"""Writes tagged sentences as CoNLL-U."""

import itertools
from typing import NamedTuple

from stichos.data_prep.readers.conllu import FEATS, MISC, NO_SPACE, UPOS, XPOS, ConlluSentence
from stichos.data_prep.text.segmentation import Word, is_punctuation, join_words

_CONFIDENCE_PREFIX = "Confidence="


class TaggedWord(NamedTuple):
    form: str
    """The spelling in the input, without normalization."""
    upos: str
    space_after: bool
    confidence: float
    """The model's probability for this analysis."""
    xpos: str | None = None
    feats: str | None = None
    """`xpos` and `feats` are None unless the tagger was trained on them."""


def to_conllu(sentence: list[TaggedWord], sentence_id: int, original: ConlluSentence | None = None) -> str:
    """If `original` is given, everything in it is preserved except the columns that the tagger predicts."""
    block = original or _build_untagged_block(sentence, sentence_id)
    for row, word in zip(block.word_rows, sentence, strict=True):
        row[UPOS], row[XPOS], row[FEATS] = word.upos, word.xpos or row[XPOS], word.feats or row[FEATS]
        attributes = [] if row[MISC] == "_" else row[MISC].split("|")
        preserved = (attribute for attribute in attributes if not attribute.startswith(_CONFIDENCE_PREFIX))
        row[MISC] = "|".join((f"{_CONFIDENCE_PREFIX}{word.confidence:.3f}", *preserved))
    lines = [line if isinstance(line, str) else "\t".join(line) for line in block.lines]
    return "\n".join(lines) + ("\n\n" if sentence else "\n")


def _build_untagged_block(sentence: list[TaggedWord], sentence_id: int) -> ConlluSentence:
    def add_row(word_id: str, form: str, space_after: bool) -> None:
        block.lines.append([word_id, form, *"_______", "_" if space_after else NO_SPACE])

    text = join_words(Word(word.form, word.space_after) for word in sentence)
    block, host_id = ConlluSentence([f"# sent_id = {sentence_id}", f"# text = {text}"]), -1
    for word_id, (word, next_word) in enumerate(itertools.zip_longest(sentence, sentence[1:]), start=1):
        if next_word and word_id != host_id + 1 and not word.space_after and _is_enclitic_pair(word, next_word):
            add_row(f"{word_id}-{word_id + 1}", word.form + next_word.form, next_word.space_after)
            host_id = word_id
        add_row(str(word_id), word.form, word.space_after or word_id in (host_id, host_id + 1))
    return block


def _is_enclitic_pair(word: TaggedWord, next_word: TaggedWord) -> bool:
    """The only other Latin words without a space between them follow an abbreviation's period."""
    is_latin = next_word.form[0].isascii() and next_word.form[0].isalpha()
    return is_latin and not is_punctuation(word.form) and not word.form.endswith(".")
