"""Detects enclitics, and splits Latin ones off their host words by a treebank's convention."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import regex

from stichos.data_prep.config import Language
from stichos.data_prep.text.segmentation import Word

_PRONOUN = "qu(?:is|i|ae|a|id|od|em|am|o|os|as|orum|arum|ibus)|cu(?:i|ius)"
# Words in which a final -que is not an enclitic.
_NOT_WITH_QUE = (
    f"(?:un[a-z]{{1,4}})?(?:{_PRONOUN})|(?:qu|cu|ub|und|ut).*c[uo][mn]|uter|utr[a-z]{{1,4}}|pler[a-z]{{1,4}}|"
    "at|abs|(?:ad|quo|ab)?us|ita|nam|deni|undi|ubi|uti|quando|quin|(?:per|in|ad)?ae|ini|obli|anti|(?:long|prop)in|"
    "(?:re|de|dere)?lin|(?:con|de|ex|in|re)?tor|(?:con|de|ex)?co|inse"
)
# The hosts on which each enclitic is unambiguous. After a vowel, -ne and -ve are usually inflectional endings.
_HOST_PATTERNS = {
    "que": rf"(?!(?:{_NOT_WITH_QUE})que$).+",
    "c": "ne",
    "ne": "(?!(?:al|aut|col)umne|(?:in)?d[ae]mne|soll?emne|(?:con)?temne).+(?:[st]|[aeiu]m)|ego|tu|nunc|hoc|non",
    "ue": "(?!h?[ie]+sue|iosue|abisue).+(?:s|[aeiou]m|nt)|quid|quod|ter",
    "cum": "me|te|se|nobis|uobis|quibus",
    # Some treebanks split off an abbreviation's period in the same way.
    ".": "[a-z]{1,4}",
}
_MARKS_AND_SIGNS = regex.compile(r"[^\p{L}.]")
_WITH_ENCLITIC = regex.compile("|".join(f"(?:{host})({regex.escape(key)})" for key, host in _HOST_PATTERNS.items()))
_LATIN_STANDALONE = {"que", "ue"}
# Canonical forms. An enclitic is accented only on its second syllable, which distinguishes τις from τίς.
_GREEK_STANDALONE = regex.compile(
    "τις|τι|τιν(?:ός|ος|ί|ι|ά|α|ές|ες|ῶν|ων|άς|ας|’)|τισ[ιί]ν?|του|τῳ|[μσ](?:ου|οι|ε|ευ|’)|μιν|νιν|σφ(?:ιν?|ε|[ιί]σιν?)|"
    "τε|[τθγ]’|γε|τοι|περ|που|πως|πω|πῃ|ποι|ποτ[εέ’]|ποθ’|ποθ[εέ]ν|κεν?|νυν?|ῥα|"
    "εἰμ[ιί]|ἐστ[ιί]ν?|ἐσ[τθ]’|ἐσμ[εέ]ν|ἐστ[εέ]|εἰσ[ιί]ν?|φημ[ιί]|φ[ηα]σ[ιί]ν?|φαμ[εέ]ν|φατ[εέ]"
)


def is_enclitic(canonical_form: str, language: Language) -> bool:
    """Classify a standalone word. Standalone Latin *ne* is usually the conjunction, so it is excluded."""
    if language == "grc":
        return bool(_GREEK_STANDALONE.fullmatch(canonical_form))
    return language == "la" and canonical_form in _LATIN_STANDALONE


def _fold_latin(form: str) -> str:
    """Unlike `fold_word`, keeps periods and ligatures. Exported taggers store their `exceptions` in this form."""
    if not (form.isascii() and form.isalpha()):
        form = _MARKS_AND_SIGNS.sub("", unicodedata.normalize("NFD", form))
    return form.lower().replace("v", "u").replace("j", "i")


def _find_enclitic(folded: str) -> str:
    match = _WITH_ENCLITIC.fullmatch(folded) if folded.endswith(tuple(_HOST_PATTERNS)) else None
    return match[match.lastindex or 0] if match else ""


@dataclass(frozen=True)
class EncliticSplitter:
    """A treebank's splitting convention; the default splits nothing. The fields are stored in config.json."""

    split_off: Sequence[str] = ()
    exceptions: Sequence[str] = ()
    """Words that the treebank treats differently from others with the same enclitic, such as `neque`."""

    @classmethod
    def from_treebank(cls, sentences: Iterable[Sequence[str]]) -> Self:
        votes: Counter[str] = Counter()
        for sentence in sentences:
            words = [_fold_latin(word) for word in sentence]
            if words[-1] == ".":
                words.pop()
            votes.subtract(word for word in words if _find_enclitic(word))
            pairs = itertools.pairwise(words)
            votes.update(host + word for host, word in pairs if word == _find_enclitic(host + word) != "")
        by_enclitic: Counter[str] = Counter()
        for word, vote in votes.items():
            by_enclitic[_find_enclitic(word)] += 1 if vote > 0 else -1
        # `ne` after a word is usually the conjunction, so its counts are no evidence about the enclitic.
        by_enclitic["ne"] = by_enclitic["que"]
        split_off = sorted(+by_enclitic)
        exceptions = [word for word, vote in votes.items() if (vote > 0) != (_find_enclitic(word) in split_off)]
        return cls(split_off, sorted(exceptions))

    def split_words(self, sentence: list[Word]) -> list[Word]:
        if not (self.split_off or self.exceptions):
            return sentence
        return [part for word in sentence for part in self._split_word(word)]

    def _split_word(self, word: Word) -> list[Word]:
        folded = _fold_latin(word.form)
        enclitic = _find_enclitic(folded)
        if not enclitic or (enclitic in self.split_off) == (folded in self.exceptions):
            return [word]
        # Count letters only, since diacritics and brackets may occur between them.
        start = [index for index, character in enumerate(word.form) if _fold_latin(character)][-len(enclitic)]
        return [Word(word.form[:start], False), Word(word.form[start:], word.space_after)]
