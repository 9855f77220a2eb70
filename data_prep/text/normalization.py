"""The text normalizer. It consists of `tokenizers` steps, so every exported tokenizer includes it.

Except for line-end hyphens, no rule matches across whitespace, so each distinct word is normalized only once.
"""

import itertools
import string
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Regex, normalizers
from tokenizers.normalizers import Normalizer

from stichos.data_prep.config import Language
from stichos.data_prep.languages import RuleSet, get_rule_set
from stichos.data_prep.text.arrays import match_regex

# Brackets, cruxes and apparatus marks. U+2329 and U+232A are the composed forms of U+3008 and U+3009.
EDITORIAL_SIGNS = r"\[\]<>{}⟨⟩⟦⟧†‡" + "\u2329\u232a\u3008\u3009\u2e00-\u2e05"
INVISIBLE_CHARACTERS = "\u00ad\u200b\u2060\ufeff"
APOSTROPHES = "'’\u02bc\u1fbd\u1fbf"
_LINE_END_HYPHEN = "(?<=[\\p{L}\\p{M}])[-\u2010\u00ad][^\\S\\n]*\\n\\s*(?=\\p{L})"

_WORDS_PER_CALL = 200  # Batching reduces call overhead, but the alignment table grows with the text.

_SMOOTH, _ROUGH, _ACUTE, _GRAVE, _CIRCUMFLEX, _DIAERESIS = "\u0313\u0314\u0301\u0300\u0342\u0308"
_UNDERDOT, _MACRON, _BREVE = "\u0323\u0304\u0306"
_ACCENTS = _ACUTE + _GRAVE + _CIRCUMFLEX
_WORD_START, _WORD_END = r"(?<![\p{L}\p{M}])", r"(?![\p{L}\p{M}])"
_CAPITAL = "[ΑΕΗΙΟΥΩΡ]"
_CONSONANT = "[βγδζθκλμνξπρσϲτφχψΒΓΔΖΘΚΛΜΝΞΠΣϹΤΦΧΨ]"

_Rules = list[tuple[str, str]]

_CLASSICAL_RULES: _Rules = [
    (f"[{EDITORIAL_SIGNS}{_UNDERDOT}{_MACRON}{_BREVE}]", ""),
    (_LINE_END_HYPHEN, ""),
    (f"[{INVISIBLE_CHARACTERS}]", ""),
]

_DIACRITIC = f"[{_SMOOTH}{_ROUGH}{_ACCENTS}]"
_GREEK_RULES: _Rules = [
    (f"{_WORD_START}[\u1fbd\u1fbf](?=[{_ACCENTS}]?{_CAPITAL})", _SMOOTH),
    (f"{_WORD_START}\u1ffe(?=[{_ACCENTS}]?{_CAPITAL})", _ROUGH),
    # Replace has no capture groups, so diacritics before a capital move in two steps: copy, then delete.
    *(
        (f"{_WORD_START}{_DIACRITIC}?{mark}{_DIACRITIC}?{_CAPITAL}{_DIACRITIC}*\\K", mark)
        for mark in _SMOOTH + _ROUGH + _ACCENTS
    ),
    (rf"{_WORD_START}\p{{M}}+", ""),
    *((accent + _DIAERESIS, _DIAERESIS + accent) for accent in _ACCENTS),
    (f"[{APOSTROPHES}]|(?<={_CONSONANT}|{_CONSONANT}ι){_SMOOTH}{_WORD_END}", "’"),
    (":", "·"),
    ("Ϲ", "Σ"),
]
_SIGMA_RULES: _Rules = [("ϲ|ς(?=\\p{L})", "σ"), (r"σ(?![\p{L}\p{M}’])", "ς")]

_LATIN_RULES: _Rules = [(r"(?<=[A-Za-zæœÆŒ])\p{M}+", ""), ("æ", "ae"), ("œ", "oe"), ("Æ", "Ae"), ("Œ", "Oe")]
_SEMIVOWEL_RULES: _Rules = [("j", "i"), ("J", "I"), ("U", "V")]

# The first list needs the original case. The second runs after case and accent folding.
_RULES: dict[RuleSet, tuple[_Rules, _Rules]] = {
    "grc": (_CLASSICAL_RULES + _GREEK_RULES, _SIGMA_RULES),
    "la": (_CLASSICAL_RULES + _LATIN_RULES + _SEMIVOWEL_RULES, [("v", "u")]),
    "other": ([], []),
}


@cache
def build_normalizer(
    language: Language, *, lowercase: bool = False, strip_accents: bool = False, keep_v_and_j: bool = False
) -> Normalizer:
    rule_sets = _RULES[get_rule_set(language)]
    if keep_v_and_j and language == "la":
        rule_sets = (_CLASSICAL_RULES + _LATIN_RULES, [])
    before_folding, after_folding = (
        [normalizers.Replace(Regex(pattern), replacement) for pattern, replacement in rules] for rules in rule_sets
    )
    steps: list[Normalizer] = [normalizers.NFD(), *before_folding]
    if lowercase:
        steps.append(normalizers.Lowercase())
    if strip_accents:
        steps.append(normalizers.Replace(Regex(r"\p{Mn}"), ""))
    return normalizers.Sequence([*steps, *after_folding, normalizers.NFC()])


def _build_normalized_pattern(normalizer: Normalizer, language: Language) -> str:
    """A regex for plain words that `normalizer` leaves unchanged, found by probing it with each letter."""
    greek = [chr(code) for code in (*range(0x391, 0x3CF), *range(0x1F00, 0x1FFD)) if chr(code).isalpha()]
    letters, neighbor = (greek, "δ") if language == "grc" else (list(string.ascii_letters), "d")

    def keep_unchanged_chars(characters: Iterable[str], template: str) -> str:
        probes = {character: template.format(character) for character in characters}
        return "".join(character for character, text in probes.items() if normalizer.normalize_str(text) == text)

    inner, last = keep_unchanged_chars(letters, "{}" + neighbor), keep_unchanged_chars(letters, neighbor + "{}")
    return f"^([{inner}]*[{last}][{keep_unchanged_chars(',.;·:’', neighbor + '{}')}]?)?$"


def normalize_words(normalizer: Normalizer, words: Sequence[str]) -> list[str]:
    """A word that consists only of editorial signs normalizes to ""."""
    texts = ("\t".join(batch) for batch in itertools.batched(words, _WORDS_PER_CALL))
    return [word for text in texts for word in normalizer.normalize_str(text).split("\t")]


def normalize_forms(forms: pa.Array, normalizer: Normalizer, language: Language) -> pa.Array:
    """Like `normalize_words`, but skips the slow `normalizer` for forms that need at most NFC composition."""
    normalized_pattern = _build_normalized_pattern(normalizer, language)
    is_pending = ~match_regex(forms, normalized_pattern)
    composed = [unicodedata.normalize("NFC", form) for form in forms.filter(is_pending).to_pylist()]
    forms = pc.replace_with_mask(forms, is_pending, pa.array(composed, forms.type))
    is_pending = ~match_regex(forms, normalized_pattern)
    normalized = normalize_words(normalizer, forms.filter(is_pending).to_pylist())
    return pc.replace_with_mask(forms, is_pending, pa.array(normalized, forms.type))
