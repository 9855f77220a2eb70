"""Parses editorial markup in a passage: gaps in square brackets and variant readings in braces."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import regex

from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.files import decode_text, read_file
from stichos.data_prep.text.folding import fold_word
from stichos.data_prep.text.normalization import APOSTROPHES, EDITORIAL_SIGNS, INVISIBLE_CHARACTERS
from stichos.data_prep.text.segmentation import Word, split_sentences

MAX_PASSAGE_CHARACTERS = 1_000_000
MAX_LOST_LETTERS = 40
# Longer than any model's context window.
CONTEXT_CHARACTERS = 4000
OMISSION = regex.compile(r"\bom\.[^|{}]{0,30}")

_MASK = regex.compile(r"\[\s*MASK\s*\]|<mask>", regex.IGNORECASE)
_DASH = r"[\p{Pd}\u2212]"
_FILLER = rf"(?:[.\s]|{_DASH})*+"
_NUMBER = r"[0-9]{1,9}"
# Patterns for the content of square brackets.
_UNKNOWN = regex.compile(rf"(?:\s*+{_DASH})*+\s*|{_FILLER}(?:ca?{_FILLER})?\?{_FILLER}")
_COUNTED = regex.compile(rf"\s*\.\s*({_NUMBER})(?:\s*{_DASH}\s*({_NUMBER}))?[.\s]*")
_APPROXIMATE = regex.compile(rf"{_FILLER}(?:ca?\.?|±|\+/?-)\s*({_NUMBER})(?:\s*{_DASH}\s*({_NUMBER}))?{_FILLER}")
_DOTS = regex.compile(r"[.\u0323\s]++")
_SEVERAL_DOTS, _ANY_DOTS = regex.compile(r"\.(?: ?\.)+|-{2,}"), regex.compile(r"\.(?: ?\.)*|-{2,}")
_OPENING_QUOTE = regex.compile(r"(?<![\p{L}\p{M}\]])['‘]\S")
_AMBIGUOUS_GAP = regex.compile(rf"(?=.*[0-9])(?=\s*[.±]|\s*{_NUMBER}\s*{_DASH})(?:[.\s0-9±?]|{_DASH})++")
# Brackets, or dots for illegible letters inside a word.
_DAMAGE = regex.compile(
    r"(?P<in_word>(?<=[\p{L}\p{M}])\[)(?P<inside>[^\[\]\s]{1,200})\]|\[(?P<inside>[^\[\]]{1,200})\]"
    r"|(?<=[\p{L}\p{M}\]])\.{2,30}(?=[\p{Ll}\[])|(?<=\p{Ll}\p{M}*)\.(?=\[\.)"
)
# A letter that no real text contains replaces each loss, so that a gap is segmented like any other word.
_LOSS_PLACEHOLDER = "\ua66e"
_BRACED = regex.compile(r"\{([^{}]*)\}")
_SIGNS = regex.compile(f"[{EDITORIAL_SIGNS}{INVISIBLE_CHARACTERS}]")


@dataclass(frozen=True)
class Gap:
    """One lost or partly preserved word."""

    fragments: tuple[str, ...] = ("", "")
    """The preserved text before, between and after the losses."""
    losses: tuple[tuple[int, int], ...] = ((1, MAX_LOST_LETTERS),)
    """The minimum and maximum letter count of each loss."""
    is_elided: bool = False

    @cached_property
    def folded_fragments(self) -> list[str]:
        return [fold_word(part).replace(" ", "") for part in self.fragments]

    @cached_property
    def pattern(self) -> str:
        """An RE2-compatible regex for folded words."""
        lost = [f".{{{min_length},{max_length}}}" for min_length, max_length in self.losses]
        return "^" + "".join(itertools.chain.from_iterable(zip(self.folded_fragments, [*lost, ""], strict=True))) + "$"

    @cached_property
    def length_range(self) -> tuple[int, int]:
        min_lost, max_lost = map(sum, zip(*self.losses, strict=True))
        preserved = sum(map(len, self.folded_fragments))
        return preserved + min_lost, preserved + max_lost

    def matches_word(self, word: str) -> bool:
        return bool(regex.match(self.pattern, fold_word(word))) and (word.endswith("’") or not self.is_elided)

    def __str__(self) -> str:
        """The gap in canonical notation."""
        counts = (
            "[?]" if high == MAX_LOST_LETTERS else f"[.{high}.]" if low == high else f"[.{low}-{high}.]"
            for low, high in self.losses
        )
        return "".join(itertools.chain.from_iterable(zip(self.fragments, [*counts, ""], strict=True)))


class GappedPassage(NamedTuple):
    sentences: list[list[Word]]
    gaps: dict[int, Gap]
    """Keyed by the word's index in the passage."""

    @property
    def adjacent_gaps(self) -> list[list[int]]:
        """Groups of consecutive gap indices. Each group is filled jointly."""
        groups = itertools.groupby(enumerate(self.gaps), key=lambda pair: pair[1] - pair[0])
        return [[index for _, index in group] for _, group in groups]


class Variation(NamedTuple):
    """A position in a text that has several readings, with its context."""

    before: str
    readings: list[str]
    after: str


def read_passage(passage: str | os.PathLike[str]) -> str:
    """A `str` is the text itself; a path names a plain text file."""
    if isinstance(passage, str):
        return decode_text(passage.encode(errors="surrogatepass"), "the passage")
    return decode_text(read_file(Path(passage)), passage)


def parse_gaps(passage: str, language: Language) -> GappedPassage:
    _check_size(passage)
    if any("|" in inside for inside in _BRACED.findall(passage)):
        raise InputError("the passage has readings in braces. Choose one of them, or use `stichos compare`.")
    marked, losses = _mark_losses(passage)
    if not losses:
        raise InputError("the passage has no gap. Mark a lost word with [MASK], or lost letters as in ἀνθρ[.4-6.].")
    sentences, remaining = list(split_sentences(marked, language)), iter(losses)
    # If quotations open with a single quote, a trailing apostrophe may be a closing quote rather than an elision.
    elisions = () if _OPENING_QUOTE.search(passage) else tuple(APOSTROPHES)
    gaps = {}
    for index, (form, _) in enumerate(itertools.chain.from_iterable(sentences)):
        if _LOSS_PLACEHOLDER in form:
            fragments = tuple(_SIGNS.sub("", form).split(_LOSS_PLACEHOLDER))
            gap_losses = tuple(itertools.islice(remaining, len(fragments) - 1))
            gaps[index] = Gap(fragments, gap_losses, is_elided=fragments[-1].endswith(elisions))
            if gaps[index].length_range[0] > MAX_LOST_LETTERS:
                raise InputError(f"a gap is one word, of up to {MAX_LOST_LETTERS} letters. Put spaces between words.")
    return GappedPassage(sentences, gaps)


def parse_variations(passage: str) -> list[Variation]:
    """The context of each variation uses the first reading of every other variation."""
    _check_size(passage)
    if _MASK.search(passage):
        raise InputError("the passage has a [MASK]. Replace it with readings, as in {a|b}, or use `stichos fill`.")
    parts = _BRACED.split(passage)
    for outside in parts[::2]:
        if unmatched := regex.search(r"[{}].{0,20}", outside):
            raise InputError(f"the braces do not pair up at “{unmatched[0]}”. Write {{a|b}}, without nesting.")
    # Braces without a bar are an ordinary editorial sign.
    options = [_parse_readings(part) if index % 2 else [part] for index, part in enumerate(parts)]
    text = "".join(readings[0] for readings in options)
    spans = itertools.pairwise(itertools.accumulate((len(readings[0]) for readings in options), initial=0))
    variations = [
        make_variation(text, start, end, readings)
        for readings, (start, end) in zip(options, spans, strict=True)
        if len(readings) > 1
    ]
    if not variations:
        raise InputError("the passage has no readings to compare. Write {animal|anima}, or {et|} for an omission.")
    return variations


def _parse_readings(braced: str) -> list[str]:
    """Every reading inherits the outer spaces, as in `arma{ virumque|}`. Spaces next to a bar are ignored."""
    readings = [reading.strip() for reading in braced.split("|")]
    outer = "|".join(filter(str.strip, braced.split("|")))
    leading_space, trailing_space = " " * outer[:1].isspace(), " " * outer[-1:].isspace()
    return [leading_space + ("" if OMISSION.fullmatch(reading) else reading) + trailing_space for reading in readings]


def make_variation(text: str, start: int, end: int, readings: Sequence[str]) -> Variation:
    """Replace `text[start:end]` with `readings`. An edge space in any reading separates all from the context."""
    leading_space = " " * any(reading[:1].isspace() for reading in readings)
    trailing_space = " " * any(reading[-1:].isspace() for reading in readings)
    return Variation(
        text[max(0, start - CONTEXT_CHARACTERS) : start] + leading_space,
        [" ".join(reading.split()) for reading in readings],
        trailing_space + text[end : end + CONTEXT_CHARACTERS],
    )


def strip_markup(passage: str) -> str:
    """Remove mask tokens and omission notes, whose letters are not part of the text."""
    return OMISSION.sub(" ", _MASK.sub(" ", passage))


def _check_size(passage: str) -> None:
    if len(passage) > MAX_PASSAGE_CHARACTERS:
        raise InputError(f"the passage has more than {MAX_PASSAGE_CHARACTERS:,} characters. Pass a shorter excerpt.")


def _mark_losses(passage: str) -> tuple[str, list[tuple[int, int]]]:
    losses = []

    def replace_loss(match: regex.Match[str]) -> str:
        if not (loss := _parse_loss(match[0])):
            return match[0]
        losses.append(loss)
        return _LOSS_PLACEHOLDER

    def replace_brackets(match: regex.Match[str]) -> str:
        if not match["inside"]:
            return replace_loss(match)
        inside = match["inside"].replace("…", "...")
        if loss := _parse_loss(inside):
            losses.append(loss)
            return _LOSS_PLACEHOLDER
        # A single dot among restored letters may end an abbreviation, unless the word starts before the bracket.
        return f"[{(_ANY_DOTS if match['in_word'] else _SEVERAL_DOTS).sub(replace_loss, inside)}]"

    return _DAMAGE.sub(replace_brackets, _MASK.sub("[?]", passage.replace(_LOSS_PLACEHOLDER, " "))), losses


def _parse_loss(inside: str) -> tuple[int, int] | None:
    """The minimum and maximum letter count, or None if `inside` is not a loss (restored letters, a section number)."""
    if _UNKNOWN.fullmatch(inside):
        return 1, MAX_LOST_LETTERS
    if _DOTS.fullmatch(inside) and inside.strip():
        min_length = max_length = len("".join(inside.split()))
    elif counted := _COUNTED.fullmatch(inside) or _APPROXIMATE.fullmatch(inside):
        min_length, max_length = int(counted[1]), int(counted[2] or counted[1])
        if counted.re is _APPROXIMATE and not counted[2]:
            margin = max(1, min_length // 4)
            min_length, max_length = max(1, min_length - margin), max_length + margin
    elif _AMBIGUOUS_GAP.fullmatch(inside):
        raise InputError(f"[{inside}] may be a gap or a reference. Write a gap as [.5.] or [.4-6.], or remove it.")
    else:
        return None
    if not 1 <= min_length <= max_length < MAX_LOST_LETTERS:
        raise InputError(f"[{inside}]: a gap has 1 to {MAX_LOST_LETTERS - 1} letters, the lower number first.")
    return min_length, max_length
