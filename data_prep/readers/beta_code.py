"""Converts Beta Code, the ASCII encoding of Greek in old Perseus files and Diorisis, to Unicode."""

import re
import unicodedata
from functools import lru_cache

from betacode.conv import beta_to_uni

_MARKED_VOWEL = re.compile(r"[aehiouwAEHIOUW][()/\\=]")
# About one Greek letter in five has a diacritic.
_MIN_DIACRITIC_FRACTION = 0.05
_SAMPLE_COUNT, _SAMPLE_CHARACTERS = 10, 1000
# Some files encode the elision mark as a smooth breathing.
_ELISION = re.compile(r"(?<=[bgdzqklmncprstfxy])\)(?![\w/\\=])", re.IGNORECASE)
_LETTER = re.compile(r"(?:\*[()/\\=|+]{0,4})?[A-Za-z][()/\\=|+]{0,4}[123]?|.", re.DOTALL)
_SIGMA_INSIDE = re.compile(r"ς(?=[\w’-])")
_WORD = re.compile(r"[!-~]+")


def is_beta_code(text: str) -> bool:
    starts = range(0, len(text), max(_SAMPLE_CHARACTERS, len(text) // _SAMPLE_COUNT))
    sample = " ".join(word for start in starts for word in text[start : start + _SAMPLE_CHARACTERS].split())
    return len(_MARKED_VOWEL.findall(sample)) > len(sample) * _MIN_DIACRITIC_FRACTION


def convert_to_greek(text: str) -> str:
    return _WORD.sub(lambda word: convert_word_to_greek(word[0]), text)


@lru_cache(maxsize=2**17)
def convert_word_to_greek(word: str) -> str:
    # A question mark encodes an underdot on the preceding letter.
    letters = _LETTER.findall(_ELISION.sub("'", word).replace("?", ""))
    return _SIGMA_INSIDE.sub("σ", "".join(map(_convert_letter_to_greek, letters)))


@lru_cache(maxsize=2**12)
def _convert_letter_to_greek(letter: str) -> str:
    """Cached because `beta_to_uni` is slow and a text has few distinct letters."""
    return unicodedata.normalize("NFC", beta_to_uni(letter))
