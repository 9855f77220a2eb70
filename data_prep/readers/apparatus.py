"""Reads the variant readings of a TEI edition whose `app` elements are inline (parallel segmentation)."""

import copy
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lxml import etree

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.readers.tei import read_tei
from stichos.data_prep.readers.xml import Element, get_local_name, get_text, parse_xml
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.markup import OMISSION, Variation, make_variation

# Unicode noncharacters mark the apparatus while the TEI reader runs. The last 16 are hex digits of a reading's index.
_OPEN, _CLOSE, _READING, _END_OF_READING, _LACUNA = "\ufdd4\ufdd5\ufdd6\ufdd7\ufdd8"
_DIGITS = "".join(map(chr, range(0xFDE0, 0xFDF0)))
_TO_DIGITS, _FROM_DIGITS = str.maketrans("0123456789abcdef", _DIGITS), str.maketrans(_DIGITS, "0123456789abcdef")
_MARKER = re.compile(f"([{_OPEN}{_CLOSE}{_END_OF_READING}]|{_READING}[{_DIGITS}]+)")
# An empty reading with one of these tags means that the witness is missing, not that it omits the text.
_MISSING_WITNESS_TAGS = [f"{{*}}{name}" for name in ("witStart", "witEnd", "lacunaStart", "lacunaEnd")]


class ReadingWitnesses(NamedTuple):
    is_lemma: bool
    witnesses: list[str]
    line: int
    """The line number of the `app` element."""


class ApparatusEntry(NamedTuple):
    variation: Variation
    attestations: list[ReadingWitnesses]
    """One per reading of `variation`."""


@dataclass
class _App:
    readings: list[tuple[ReadingWitnesses, list["str | _App"]]] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The lemma, or the first reading if there is no lemma."""
        return _join_parts(max(self.readings, key=lambda reading: reading[0].is_lemma)[1]) if self.readings else ""


def read_apparatus(file: InputFile, options: ReaderOptions) -> tuple[Iterator[ApparatusEntry], int]:
    """Returns the entries with at least two readings, and the total number of `app` elements."""
    root = parse_xml(file, options)
    apps, attestations = list(root.iter("{*}app")), list[ReadingWitnesses]()
    if not apps:
        raise InputError(f"{file.path} has no app element. Pass a TEI file with an apparatus.")
    if any(element.get("method") == "location-referenced" for element in root.iter("{*}variantEncoding")):
        raise InputError(f"{file.path} has a location-referenced apparatus. Convert it to parallel segmentation.")
    if re.search(f"[{_OPEN}-{_DIGITS[-1]}]", get_text(root)):
        raise InputError(f"{file.path} has noncharacters, U+FDD4 to U+FDEF. Remove them.")
    for app in apps:
        _mark_readings(app, attestations)
    marked_text = f" {_LACUNA} ".join(read_tei(root, file, options).passages)
    return _iterate_entries(_parse_marked_text(marked_text, attestations), "", ""), len(apps)


def _mark_readings(app: Element, attestations: list[ReadingWitnesses]) -> None:
    if app.get("from"):  # The lemma is elsewhere in the text.
        app.clear(keep_tail=True)
        return
    for reading in list(filter(_is_reading, _iterate_readings(app))):
        witnesses = " ".join(reading.get(name, "") for name in ("wit", "source", "resp")).replace("#", "").split()
        if OMISSION.fullmatch(get_text(reading).strip()):
            reading.clear(keep_tail=True)
        is_lemma = get_local_name(reading) == "lem"
        states = [(reading, ReadingWitnesses(is_lemma, witnesses, app.sourceline))]
        if not is_lemma and list(reading.iter("{*}add", "{*}del")) and not list(reading.iter("{*}app")):
            reading.addnext(first_hand := _copy_uncorrected_reading(reading))
            states.append((first_hand, ReadingWitnesses(False, [f"{name}(ac)" for name in witnesses], app.sourceline)))
        for element, attestation in states:
            element.text = _READING + f"{len(attestations):x}".translate(_TO_DIGITS) + (element.text or "")
            element.tag, element.tail = "seg", _END_OF_READING
            attestations.append(attestation)
    app.text, app.tail = _OPEN, _CLOSE + (app.tail or "")


def _is_reading(element: Element) -> bool:
    """An element without text of its own is an omission, unless a note, tag or attribute says otherwise."""
    notes = "".join(map(get_text, element.iter("{*}note", "{*}witDetail"))).strip()
    is_declared = get_local_name(element) == "lem" or element.get("type") == "omission" or OMISSION.fullmatch(notes)
    if is_declared or get_text(element).strip() != notes:
        return True
    return not (notes or list(element.iter(_MISSING_WITNESS_TAGS)) or element.get("copyOf") or element.get("sameAs"))


def _copy_uncorrected_reading(reading: Element) -> Element:
    first_hand = copy.deepcopy(reading)
    etree.strip_elements(first_hand, "{*}add", with_tail=False)
    for deleted in first_hand.iter("{*}del"):
        deleted.tag = "seg"
    return first_hand


def _iterate_readings(parent: Element) -> Iterator[Element]:
    for child in parent.iterchildren("{*}lem", "{*}rdg", "{*}rdgGrp"):
        yield from _iterate_readings(child) if get_local_name(child) == "rdgGrp" else [child]


def _parse_marked_text(marked: str, attestations: list[ReadingWitnesses]) -> list[str | _App]:
    root_parts: list[str | _App] = []
    apps: list[_App] = []
    # One output list per open `app`. Text between its readings is discarded.
    targets = [root_parts]
    for part in _MARKER.split(marked):
        if part == _OPEN:
            apps.append(_App())
            targets[-1].append(apps[-1])
            targets.append([])
        elif part == _CLOSE and apps:
            del apps[-1], targets[-1]
        elif part == _END_OF_READING and apps:
            targets[-1] = []
        elif part.startswith(_READING) and apps:
            targets[-1] = []
            apps[-1].readings.append((attestations[int(part[1:].translate(_FROM_DIGITS), 16)], targets[-1]))
        elif not _MARKER.match(part):
            targets[-1].append(part)
    return root_parts


def _join_parts(parts: list[str | _App]) -> str:
    return "".join(part if isinstance(part, str) else part.text for part in parts)


def _iterate_entries(parts: list[str | _App], before: str, after: str) -> Iterator[ApparatusEntry]:
    texts = [_join_parts([part]) for part in parts]
    full_text = before + "".join(texts) + after
    spans = itertools.pairwise(itertools.accumulate(map(len, texts), initial=len(before)))
    for app, (start, end) in zip(parts, spans, strict=True):
        if isinstance(app, str):
            continue
        readings = [(attestation, _join_parts(inner)) for attestation, inner in app.readings]
        legible = [(attestation, text) for attestation, text in readings if _LACUNA not in text]
        left, stripped, right = make_variation(full_text, start, end, [text for _, text in legible])
        merged: dict[str, ReadingWitnesses] = {}
        for text, ((is_lemma, witnesses, line), _) in zip(stripped, legible, strict=True):
            other = merged.get(text, ReadingWitnesses(False, [], line))
            merged[text] = ReadingWitnesses(other.is_lemma or is_lemma, other.witnesses + witnesses, line)
        if len(merged) > 1 and not any(attestation.is_lemma and _LACUNA in text for attestation, text in readings):
            variation = Variation(left.replace(_LACUNA, ""), list(merged), right.replace(_LACUNA, ""))
            yield ApparatusEntry(variation, list(merged.values()))
        for _, inner in app.readings:
            yield from _iterate_entries(inner, left, right)
