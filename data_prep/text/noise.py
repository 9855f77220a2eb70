"""Classifies distinct chunks as words of the corpus language or as OCR and editorial noise."""

import unicodedata
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from stichos.data_prep.config import Language
from stichos.data_prep.languages import get_rule_set
from stichos.data_prep.text.arrays import match_regex
from stichos.data_prep.text.segmentation import SCRIPTS, find_missing_script

# Modifier letters are apostrophes and numeral signs.
_FOREIGN_LETTER = {language: regex.compile(rf"[^\P{{L}}\p{{Lm}}\p{{{name}}}]") for language, name in SCRIPTS.items()}
_LETTER = regex.compile(r"[^\P{L}\p{Lm}]")
_GREEK_LETTER = regex.compile(r"[^\P{L}\P{Greek}]")
_DIGIT = regex.compile(r"\p{N}")
_NOT_TEXT = regex.compile(r"[\p{N}\p{Cc}\p{Co}|‖*§¶•#%@_=+^~\\\ufffd⏑]")
_LACUNA = regex.compile(r"[\[<⟨]?(?:\*+|\.{2,}|…+)[\]>⟩]?[.,·]?")
# An HTML tag or entity, or a Latin word separated from a Greek word only by punctuation.
_ATTACHED_LATIN = regex.compile(r"</?[a-z]+/?>|&[a-z]+;|(?<=ς)[a-z]+|(?<![\p{L}\p{M}’'])[A-Za-z]++(?![\p{L}\p{M}’'])")
_HOMOGLYPHS = str.maketrans("ABEZHIKMNOPTXYoviukµ", "ΑΒΕΖΗΙΚΜΝΟΡΤΧΥονιυκμ")
_GREEK_RANGES = "\u0391-\u03ce\u1f00-\u1fbc\u1fc2-\u1fcc\u1fd0-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ffc"
# Matches nearly all chunks, which Arrow filters much faster than Python could classify them.
_PLAIN_WORD = {
    language: f"^[{letters}][{letters}\u0300-\u0345]*[,.;:?\u00b7\u0387'’\u02bc]?$"
    for language, letters in {"grc": _GREEK_RANGES, "la": "A-Za-z"}.items()
}
# The most frequent words of the modern languages that Latin is translated into. None is a Latin word.
MODERN_WORD = "^(the|and|of|that|with|was|und|der|nicht|ist|ich|zu|le|la|les|il|une|dans|du|che|della|gli|los|el)$"
_MAX_MODERN_WORD_FRACTION = 0.03
# Frequent in Latin and rare in the Romance languages.
_LATIN_WORD = regex.compile("ut|cum|quod|quae|atque|enim|autem|nec|ab|ex|esse|etiam|sunt|quam")
_MIN_LATIN_WORD_FRACTION = 0.015
_MIN_NATIVE_WORD_FRACTION = 0.15


class ChunkKind(IntEnum):
    """The order matters: cleaning keeps every kind up to a threshold."""

    WORD = 0
    PUNCTUATION = 1
    FOREIGN = 2
    NUMBER = 3
    ORNAMENT = 4
    LACUNA = 5


def classify_chunks(chunks: pa.Array, language: Language) -> tuple[pa.Array, np.ndarray]:
    """Returns `chunks`, repaired where possible, and the ChunkKind of each."""
    if get_rule_set(language) == "other":
        conditions = [match_regex(chunks, r"[\pL\pN]"), match_regex(chunks, ".")]
        kinds = np.select(conditions, [ChunkKind.WORD, ChunkKind.PUNCTUATION], ChunkKind.ORNAMENT)
        return chunks, kinds.astype(np.int8)
    is_irregular = ~match_regex(chunks, _PLAIN_WORD[language])
    classified = [_classify_chunk(chunk, language) for chunk in chunks.filter(is_irregular).to_pylist()]
    kinds = np.full(len(chunks), ChunkKind.WORD, np.int8)
    kinds[is_irregular] = [kind for _, kind in classified]
    return pc.replace_with_mask(chunks, is_irregular, pa.array([form for form, _ in classified], chunks.type)), kinds


@lru_cache(maxsize=2**17)
def _classify_chunk(chunk: str, language: Language) -> tuple[str, ChunkKind]:
    if _LACUNA.fullmatch(chunk):
        return chunk, ChunkKind.LACUNA
    form, letter_count = _NOT_TEXT.sub("", chunk), len(_LETTER.findall(chunk))
    # A line or section number, such as 12 or 43a. Digits attached to a word are a footnote marker.
    if letter_count <= 1 and _DIGIT.search(chunk):
        return "." if chunk.endswith(".") else "", ChunkKind.NUMBER
    if not letter_count:
        return form, ChunkKind.PUNCTUATION if form else ChunkKind.ORNAMENT
    if not _FOREIGN_LETTER[language].search(form):
        return form, ChunkKind.WORD
    if language == "grc" and _GREEK_LETTER.search(form):
        repaired = _ATTACHED_LATIN.sub("", unicodedata.normalize("NFD", form)).translate(_HOMOGLYPHS)
        if not _FOREIGN_LETTER[language].search(repaired):
            return repaired, ChunkKind.WORD
    return form, ChunkKind.FOREIGN


def guess_language(words: list[str]) -> Language:
    if not find_missing_script(words, "grc"):
        return "grc"
    latin_count = sum(bool(_LATIN_WORD.fullmatch(word)) for word in words)
    return "la" if latin_count > _MIN_LATIN_WORD_FRACTION * len(words) else "other"


def is_other_language(native: np.ndarray, foreign: np.ndarray, modern: np.ndarray) -> np.ndarray:
    """The arguments are word counts per document. An edition with a long Latin preface still counts as Greek."""
    has_few_native_words = native < (native + foreign) * _MIN_NATIVE_WORD_FRACTION
    return has_few_native_words | (modern > np.maximum(1, native * _MAX_MODERN_WORD_FRACTION))
