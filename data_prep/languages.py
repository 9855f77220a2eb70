"""Validates ISO 639 language codes, and maps each to its text rules."""

import re
from typing import Literal

from stichos.data_prep.errors import InputError

# The languages that have their own normalizer, cleaning and sentence splitter, and the rules for all others.
RuleSet = Literal["grc", "la", "other"]

_LOCAL_USE_CODE = re.compile("q[a-t][a-z]")
# The only ISO 639-2 code that is in neither ISO 639-3 nor ISO 639-5, which are pycountry's tables.
_HIMACHALI_CODE = "him"


def get_rule_set(language: str) -> RuleSet:
    return "grc" if language == "grc" else "la" if language == "la" else "other"


def are_languages_compatible(first: str, second: str) -> bool:
    """`other` matches every code that has its text rules."""
    return first == second or ("other" in (first, second) and get_rule_set(first) == get_rule_set(second))


def parse_language(code: object, parameter: str = "language") -> str:
    """Like `normalize_language_code`, but raises an InputError that names `parameter`."""
    try:
        return normalize_language_code(code)
    except ValueError as error:
        raise InputError(f"{parameter}: {error}.") from None


def normalize_language_code(code: object) -> str:
    """Return `other`, or the language's ISO 639-1 code if it has one, or else its three-letter code."""
    text = code.lower() if isinstance(code, str) else ""
    if text in ("grc", "la", "other", _HIMACHALI_CODE) or _LOCAL_USE_CODE.fullmatch(text):
        return text
    import pycountry  # Loading its tables takes 0.1 s, which the values above avoid.

    for field in ("alpha_2", "alpha_3", "bibliographic"):
        if entry := pycountry.languages.get(**{field: text}):
            return getattr(entry, "alpha_2", entry.alpha_3)
    if pycountry.language_families.get(alpha_3=text):
        return text
    remedy = "use one such as grc, la, got or en, or other"
    if entry := pycountry.languages.get(name=text):
        remedy = f"the code of {entry.name} is {getattr(entry, 'alpha_2', entry.alpha_3)}"
    raise ValueError(f"{code!r} is not an ISO 639 language code; {remedy}")
