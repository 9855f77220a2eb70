"""The word frequencies of a corpus, with lookup by pattern and by edit distance."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stichos.data_prep.corpus.concordance import Concordance
from stichos.data_prep.text.arrays import match_regex
from stichos.data_prep.text.folding import fold_forms, fold_word

# Homophonous spellings with an edit distance above 1.
_HOMOPHONES = [("αι", "ε"), ("ει", "η"), ("οι", "η"), ("οι", "υ"), ("ει", "υ"), ("ph", "f")]
_REPLACEMENTS = _HOMOPHONES + [(second, first) for first, second in _HOMOPHONES]
_MAX_ALPHABET_SIZE = 32
_MAX_WORD_LETTERS = 40


class Lexicon:
    """Words are canonical forms, as returned by `to_canonical_forms`. Lists are in descending frequency order."""

    def __init__(self, forms: pa.Array, counts: np.ndarray, load_concordance: Callable[[], Concordance | None]) -> None:
        order = np.argsort(-counts, kind="stable")
        self._forms, self._load_concordance = forms.take(order), cache(load_concordance)
        self._folded_forms = fold_forms(self._forms)
        self._counts: dict[str, int] = dict(zip(self._forms.to_pylist(), counts[order].tolist(), strict=True))

    def count_phrase(self, phrase: list[str]) -> int | None:
        """None if `phrase` is empty, or if it has several words and there is no concordance."""
        if len(phrase) == 1:
            return self._counts.get(phrase[0], 0)
        concordance = self._load_concordance() if phrase else None
        return concordance.count_phrase(phrase) if concordance else None

    def has_folded_forms(self, folded_forms: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(folded_forms, self._folded_forms))

    def find_matching_words(self, folded_pattern: str, max_count: int) -> list[str]:
        indices = np.flatnonzero(match_regex(self._folded_forms, folded_pattern))
        return self._forms.take(indices[:max_count]).to_pylist()

    def find_similar_words(self, word: str) -> list[str]:
        """Return the words that differ from `word` by at most one edit after folding."""
        if len(word) > _MAX_WORD_LETTERS:
            return []
        edits = self._generate_edits(fold_word(word))
        similar = {form for edit in edits for form in self._forms_by_folded_form.get(edit, ())}
        return sorted(similar - {word}, key=lambda form: (-self._counts[form], form))

    def _generate_edits(self, folded: str) -> Iterator[str]:
        """Yield every deletion, transposition, insertion, substitution and homophone replacement."""
        for index in range(len(folded) + 1):
            prefix, suffix = folded[:index], folded[index:]
            yield prefix + suffix[1:]
            yield prefix + suffix[1:2] + suffix[:1] + suffix[2:]
            for letter in self._alphabet:
                yield prefix + letter + suffix
                yield prefix + letter + suffix[1:]
            yield from (prefix + new + suffix[len(old) :] for old, new in _REPLACEMENTS if suffix.startswith(old))

    @cached_property
    def _forms_by_folded_form(self) -> dict[str, list[str]]:
        forms = defaultdict(list)
        for folded, form in zip(self._folded_forms.to_pylist(), self._counts, strict=True):
            forms[folded].append(form)
        return forms

    @cached_property
    def _alphabet(self) -> list[str]:
        text = "".join(self._forms_by_folded_form)
        code_points, counts = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_counts=True)
        return list(map(chr, code_points[np.argsort(-counts)[:_MAX_ALPHABET_SIZE]]))
