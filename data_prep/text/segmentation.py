"""Splits text into sentences and words without changing its spelling.

A chunk is a whitespace-delimited string: a word with its attached punctuation.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.languages import RuleSet, get_rule_set
from stichos.data_prep.text.normalization import APOSTROPHES, EDITORIAL_SIGNS, INVISIBLE_CHARACTERS

# Unpunctuated text is split after this many chunks.
MAX_SENTENCE_CHUNKS = 250
# Unicode's paragraph separator. Readers insert it to force a sentence boundary.
SENTENCE_BREAK = "\u2029"
# A word in normalized text, including a Greek elision mark.
WORD_PATTERN = r"[\p{L}\p{M}\p{N}]+(?:(?<=[\p{Greek}\p{M}])(?<!ς)’)?"

_SIGN = f"[{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]"
_HYPHEN_THEN_BREAK = regex.compile(f"[-\u2010\u00ad]({_SIGN}{{0,3}})[^\\S\\n]*\\n")
_LINE_END_HYPHEN = regex.compile(
    rf"(?<=[\p{{L}}\p{{M}}]{_SIGN}{{0,3}}){_HYPHEN_THEN_BREAK.pattern}\s*(?={_SIGN}{{0,3}}\p{{L}})"
)
_TERMINATORS: dict[RuleSet, str] = {"grc": ".!?;:\u037e\u00b7\u0387", "la": ".!?", "other": ".!?。！？।؟"}
# SENTENCE_END and ABBREVIATED_CHUNK must also be valid RE2, which Arrow uses.
_CLOSING = rf"[\p{{Pe}}\p{{Pf}}'\"“‘«{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]"
SENTENCE_END = {language: f"[{terminators}]{_CLOSING}*$" for language, terminators in _TERMINATORS.items()}
_SENTENCE_END = {language: regex.compile(f"(?r){pattern}") for language, pattern in SENTENCE_END.items()}
_FORENAMES = r"\p{Lu}|[b-z]|Ap|App|[Cc]n|Mam|Ser|Sex|Sp|Ti|Tib"
_DATES = r"a\.d|a|d|Kal|Non|Id|[IJ]an|Febr?|Mart|Apr|[IJ]un|Quint|Sext|Sept|Oct|No[uv]|Dec"
_OFFICES = "cos|coss|tr|pl"
_REFERENCES = "cap|cf|lib|sc"
_ABBREVIATION = rf"(?:{_FORENAMES}|{_DATES}|{_OFFICES}|{_REFERENCES})\."
ABBREVIATED_CHUNK = rf"^\p{{P}}*{_ABBREVIATION}$"
_ABBREVIATED_CHUNK = regex.compile(ABBREVIATED_CHUNK)

_LETTER = r"[\p{L}\p{M}\p{N}]"
_SIGNED_WORD = f"{_SIGN}{{0,3}}{_LETTER}(?:{_LETTER}|{_SIGN})*"
_SPACING_BREATHING = "[\u1fbd\u1fbf\u1fcd-\u1fcf\u1fdd-\u1fdf\u1ffe]"
_WORD: dict[RuleSet, regex.Pattern[str]] = {
    # No elided word ends in a final sigma, so an apostrophe there closes a quotation.
    "grc": regex.compile(
        rf"{_SIGN}{{0,3}}{_SPACING_BREATHING}?{_SIGNED_WORD}(?:(?<!ς)[{APOSTROPHES}]{_SIGN}*)?|\.{{2,}}|\S"
    ),
    "la": regex.compile(rf"{_ABBREVIATION}|{_SIGNED_WORD}|\.{{2,}}|\S"),
    "other": regex.compile(rf"{_LETTER}+(?:['’]{_LETTER}+)*|\.{{2,}}|\S"),
}
SCRIPTS: dict[Language, str] = {"grc": "Greek", "la": "Latin"}
_SCRIPT_SAMPLE_CHARACTERS = 20_000
_PUNCTUATION = regex.compile(r"[^\p{L}\p{N}]+")


class Word(NamedTuple):
    form: str
    space_after: bool


def join_words(words: Iterable[Word]) -> str:
    return "".join(word.form + " " * word.space_after for word in words).rstrip()


def ends_sentence(chunk: str, language: Language) -> bool:
    if chunk.isalpha() or not _SENTENCE_END[get_rule_set(language)].match(chunk):
        return False
    return language != "la" or not _ABBREVIATED_CHUNK.match(chunk)


def is_punctuation(word: str) -> bool:
    return bool(_PUNCTUATION.fullmatch(word))


def find_missing_script(words: Iterable[str], language: Language) -> str | None:
    """The name of the script of `language` if most letters in `words` are in another script, else None."""
    text, script = "".join(words), SCRIPTS.get(language)
    is_missing = script and 2 * len(regex.findall(rf"\p{{{script}}}", text)) < len(regex.findall(r"\p{L}", text))
    return script if is_missing else None


def detect_language_by_script(text: str) -> Language:
    """The first language whose script covers at least half of a sample of the letters in `text`."""
    sample = regex.findall(r"\p{L}", text[:: len(text) // _SCRIPT_SAMPLE_CHARACTERS + 1])
    return next((language for language in SCRIPTS if sample and not find_missing_script(sample, language)), "other")


def check_script(text: str, language: Language, name: object) -> None:
    if script := find_missing_script(text[:: len(text) // _SCRIPT_SAMPLE_CHARACTERS + 1], language):
        raise InputError(f"most of {name} is not in {script} letters, which this model reads. Use another model.")


def split_sentences(text: str | Iterable[str], language: Language) -> Iterator[list[Word]]:
    """`text` may be an iterable of parts, each of which must end at a chunk boundary."""
    sentence: list[Word] = []
    chunk_count = 0
    for chunk in _iterate_chunks([text] if isinstance(text, str) else text, language):
        if chunk:
            sentence += _split_words(chunk, language)
            chunk_count += 1
        if sentence and (not chunk or chunk_count == MAX_SENTENCE_CHUNKS or ends_sentence(chunk, language)):
            yield sentence
            sentence, chunk_count = [], 0
    if sentence:
        yield sentence


def _iterate_chunks(parts: Iterable[str], language: Language) -> Iterator[str]:
    """Yields "" for each SENTENCE_BREAK."""
    for part in parts:
        for index, block in enumerate(part.split(SENTENCE_BREAK)):
            if index:
                yield ""
            # The full pattern starts with a slow lookbehind, and most texts have no line-end hyphen.
            if get_rule_set(language) != "other" and _HYPHEN_THEN_BREAK.search(block):
                block = _LINE_END_HYPHEN.sub(r"\1", block)
            yield from block.split()


@lru_cache(maxsize=2**16)
def _split_words(chunk: str, language: Language) -> tuple[Word, ...]:
    *attached, last = _WORD[get_rule_set(language)].findall(chunk)
    return (*(Word(form, False) for form in attached), Word(last, True))
