"""Extracts the author's text from TEI P5 and P4, without editorial additions."""

import itertools
import re
import unicodedata

from lxml import etree

from stichos.data_prep.errors import NotCorpusTextError, SkipReason
from stichos.data_prep.languages import get_rule_set
from stichos.data_prep.readers.beta_code import convert_to_greek, is_beta_code
from stichos.data_prep.readers.document import Document, ReaderOptions, get_work_id
from stichos.data_prep.readers.xml import Element, check_entities, get_local_name, get_text, surround_element
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.segmentation import SENTENCE_BREAK


def _qualify_tags(names: str) -> list[str]:
    return [f"{{*}}{name}" for name in names.split()]


_PARATEXT_TAGS = _qualify_tags(
    "teiHeader front back facsimile sourceDoc standOff castList listBibl listPerson listWit listApp interpGrp "
    "rdg wit witDetail del surplus fw figDesc"
)
# These separate words even when no whitespace surrounds them.
_ANNOTATION_TAGS = _qualify_tags("note bibl biblStruct speaker stage label head docAuthor byline trailer figure")
_DIVISION_TAGS = _qualify_tags("div div1 div2 div3 div4 div5 div6 div7")
_LINE_TAGS = _qualify_tags("p l s ab item cell cit quote said space")
_SENTENCE_BREAK_TAGS = _qualify_tags("body sp opener closer salute argument")
_EDITORIAL_LIST_TYPES = {"apparatus", "bibliography", "index", "toc", "castlist"}
_EDITORIAL_PROSE_TYPES = {"commentary", "intro", "introduction"}
_PREFERRED_CHOICES = ("corr", "reg", "expan")

_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_LANGUAGE_NAMES = {"grc": {"grc", "greek", "gr", "gk"}, "la": {"la", "lat", "latin"}}
_GREEK_LETTER = re.compile("[\u0370-\u03ff\u1f00-\u1fff]")

# Unicode noncharacters, which mark positions until the markup is removed.
_GAP, _PAGE_BREAK, _JOIN = "\ufdd1", "\ufdd2", "\ufdd3"
_AROUND_JOIN = re.compile(rf"[-\u2010\u00ad]?\s{{0,200}}{_JOIN}\s*")
_ACCENTS, _GRAVE, _BREATHINGS = {"\u0301", "\u0300", "\u0342"}, "\u0300", {"\u0313", "\u0314"}
_MAX_WORD_CHARACTERS = 40
_MAX_CHECKED_SIBLINGS = 20


def read_tei(root: Element, file: InputFile, options: ReaderOptions) -> Document:
    etree.strip_elements(root, *_PARATEXT_TAGS, with_tail=False)
    for annotation in list(root.iter(_ANNOTATION_TAGS)):
        _replace_content(annotation, " ")
    for reference in list(root.iter("{*}ref")):
        if any(map(str.isdigit, get_text(reference))):
            _replace_content(reference, " ")
    is_translated = _drop_divisions(root, options)
    _select_readings(root)
    if get_rule_set(options.language) != "other":
        _apply_language_attributes(root, options)
    _mark_breaks(root)

    text = get_text(root)
    check_entities(text, file)
    if _JOIN in text:
        text = _AROUND_JOIN.sub("", text)
    text = _join_pages(text)
    if "[;" in text:  # Residue of &lsqb; and &rsqb; from Perseus's conversion.
        text = text.replace("[;", "[").replace("];", "]")
    if get_rule_set(options.language) != "other" and is_beta_code(text):
        text = convert_to_greek(text)
    if is_translated and not any(map(str.isalpha, text)):
        message = f"{file.path} is a translation. Pass the original, or set data.language."
        raise NotCorpusTextError(SkipReason.TRANSLATION, message)
    return Document(file.path, get_work_id(file.path), text.split(_GAP))


def _replace_content(element: Element, text: str) -> None:
    element.clear(keep_tail=True)
    element.text = text


def _get_language(element: Element) -> str:
    return (element.get(_LANG) or element.get("lang") or "").lower().partition("-")[0]


def _drop_divisions(root: Element, options: ReaderOptions) -> bool:
    """Remove translations and editorial divisions. Returns whether a translation was removed."""
    is_translated = False
    for division in list(root.iter(_DIVISION_TAGS)):
        if division.get("type") == "translation" and get_rule_set(options.language) != "other":
            # A translation into the corpus language, such as the Vulgate, is kept.
            languages = map(_get_language, [division, *division.iterancestors()])
            if next(filter(None, languages), "") not in _LANGUAGE_NAMES[options.language]:
                is_translated = True
                _replace_content(division, _GAP)
        elif _is_editorial(division):
            _replace_content(division, _GAP)
    return is_translated


def _is_editorial(division: Element) -> bool:
    division_type = division.get("type", "").lower()
    if division_type in _EDITORIAL_PROSE_TYPES:
        # A commentary with its own URN, or with no other text beside it, is the work itself.
        siblings = itertools.chain(division.itersiblings(preceding=True), division.itersiblings())
        nearest = itertools.islice(siblings, _MAX_CHECKED_SIBLINGS)
        is_alone = not any(other.get("type") != division_type and get_text(other).strip() for other in nearest)
        return not is_alone and not division.get("n", "").startswith("urn:")
    return bool({division_type, division.get("subtype", "").lower()} & _EDITORIAL_LIST_TYPES)


def _select_readings(root: Element) -> None:
    for choice in list(root.iter("{*}choice")):
        options = sorted(choice, key=lambda node: (not get_text(node), get_local_name(node) not in _PREFERRED_CHOICES))
        choice[:] = options[:1]
    for error in list(root.iter("{*}sic")):
        if not (error.tail or "").strip() and error.getnext() is not None and get_local_name(error.getnext()) == "corr":
            error.clear()
    for abbreviation in list(root.iter("{*}abbr")):
        etree.strip_elements(abbreviation, "{*}expan", with_tail=False)
    # These contain only elements, so whitespace in them is indentation.
    for container in root.iter("{*}choice", "{*}app", "{*}rdgGrp", "{*}subst"):
        container.text = (container.text or "").strip()
        for child in container:
            child.tail = (child.tail or "").strip()


def _apply_language_attributes(root: Element, options: ReaderOptions) -> None:
    """Drop elements in a third language and decode Beta Code in Greek ones. Greek letters override `lang`."""
    marked = [
        element
        for element in root.xpath("(.//@xml:lang | .//@lang)/..")
        if not _is_whole_work(element) and _get_language(element) and not _GREEK_LETTER.search(get_text(element))
    ]
    for element in marked:
        if _get_language(element) not in _LANGUAGE_NAMES["grc"] | _LANGUAGE_NAMES[options.language]:
            _replace_content(element, _GAP)
    for element in marked:
        if _get_language(element) in _LANGUAGE_NAMES["grc"] and is_beta_code(get_text(element)):
            _decode_beta_code(element)


def _is_whole_work(element: Element) -> bool:
    """Such an element's `lang` often describes the header or notes, so it is ignored."""
    is_top_level = get_local_name(element).startswith(("TEI", "tei", "text", "group", "body"))
    return is_top_level or element.get("type") == "edition"


def _decode_beta_code(element: Element) -> None:
    for node in element.iter():
        node.text = node.text and convert_to_greek(node.text)
        if node is not element:
            node.tail = node.tail and convert_to_greek(node.tail)


def _mark_breaks(root: Element) -> None:
    for element in root.iter(*_DIVISION_TAGS, *_LINE_TAGS):
        surround_element(element, "\n", "\n")
    for element in root.iter(_SENTENCE_BREAK_TAGS):
        surround_element(element, SENTENCE_BREAK, SENTENCE_BREAK)
    for word in root.iter("{*}w"):
        word.text = " " + (word.text or "")
    for milestone in root.iter("{*}lb", "{*}cb", "{*}pb", "{*}milestone"):
        if milestone.get("break") == "no" or milestone.get("type") in ("worddiv", "inWord"):
            milestone.text = _JOIN
        else:
            is_page_break = get_local_name(milestone) == "pb" or "page" in milestone.get("unit", "")
            milestone.text = _PAGE_BREAK if is_page_break else "\n"
    for gap in list(root.iter("{*}gap", "{*}unclear")):
        if get_local_name(gap) == "gap" or not get_text(gap):
            _replace_content(gap, _GAP)


def _join_pages(text: str) -> str:
    pages = text.split(_PAGE_BREAK)
    return pages[0] + "".join(
        page if _is_one_word(previous[-_MAX_WORD_CHARACTERS:], page[:_MAX_WORD_CHARACTERS]) else "\n" + page
        for previous, page in itertools.pairwise(pages)
    )


def _is_one_word(before: str, after: str) -> bool:
    """Greek editions may break a page inside a word without a hyphen; only the diacritics reveal it."""
    if not (_GREEK_LETTER.match(before[-1:]) and before[-1].isalpha() and before[-1] != "ς" and after[:1].islower()):
        return False
    start, end = (set(unicodedata.normalize("NFD", part)) for part in (before.split()[-1], after.split()[0]))
    return not (_GRAVE in start or end & _BREATHINGS or (start & _ACCENTS and end & _ACCENTS))
