"""Reads saved web pages."""

import itertools
import re

from lxml import etree

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import Document, ReaderOptions, get_work_id
from stichos.data_prep.readers.xml import get_text, surround_element
from stichos.data_prep.storage.files import InputFile

_BOILERPLATE_TAGS = "head script style noscript template svg nav header footer aside select button h1 h2 h3 h4 h5 h6"
_INLINE_TAGS = {"a", "abbr", "b", "big", "del", "em", "font", "i", "ins", "mark", "q", "s", "small", "span", "strong"}
_INLINE_TAGS |= {"sub", "sup", "u", "wbr"}
_MAX_FOOTNOTE_MARKER_LENGTH = 8
# Browsers render text after these end tags, but lxml would drop it.
_END_TAG_OR_CONTROL = re.compile(r"</(?:html|body)\s*>|[\x01-\x08\x0b\x0c\x0e-\x1f]", re.IGNORECASE)
# Searched only before <body>, where a browser records the page's URL. In the body it may be an ordinary link.
_PORTAL_URL = re.compile(r"greek-language\.gr|/greekLang/")
_BODY = re.compile("<body", re.IGNORECASE)
_PORTAL_HEADING_COUNT = 2


def read_html(file: InputFile, options: ReaderOptions) -> list[Document]:
    source = options.decode_file(file)
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(_END_TAG_OR_CONTROL.sub(" ", source).encode(), parser)
    # The parser recovers from most errors, but after a fatal one it silently returns only the preceding text.
    for error in parser.error_log.filter_from_fatals():
        raise InputError(f"{file.path}, line {error.line}: {error.message.strip().split(',')[0]}. Fix the HTML.")
    if root is None:
        return [Document(file.path, get_work_id(file.path), [])]

    is_portal_page = _PORTAL_URL.search(_BODY.split(source, maxsplit=1)[0])
    headings = set(itertools.islice(root.iter("p"), _PORTAL_HEADING_COUNT))
    etree.strip_elements(root, *_BOILERPLATE_TAGS.split(), with_tail=False)
    for element in root.xpath(f"//*[@hidden] | //sup[string-length() <= {_MAX_FOOTNOTE_MARKER_LENGTH}]"):
        element.clear(keep_tail=True)
    try:
        for element in root.iterdescendants():
            if element.tag not in _INLINE_TAGS:
                surround_element(element, "\n", "\n")
    except ValueError:
        raise InputError(f"{file.path}, line {element.sourceline}: found a control character. Remove it.") from None
    parts = [paragraph for paragraph in root.iter("p") if paragraph not in headings] if is_portal_page else [root]
    return [Document(file.path, get_work_id(file.path), ["\n".join(map(get_text, parts))])]
