"""Parses XML without loading external DTDs or entities."""

import html.entities
import re
from typing import Any

from lxml import etree

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.storage.files import InputFile

Element = Any

# A Unicode noncharacter that prefixes the name of an entity defined only in an external DTD.
_UNDEFINED_ENTITY = "\ufdd0"
_DECLARES_ENCODING = re.compile(rb"\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*<\?xml[^>]*encoding")
# XML forbids whitespace before the declaration. Moving it after the declaration preserves line numbers.
_SPACE_THEN_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(\s+)(<\?xml[^>]*>)")
_INTERNAL_SUBSET = re.compile(rb"<!DOCTYPE[^\[>]*\[.*?\]\s*>", re.DOTALL)
_PARAMETER_ENTITY = re.compile(rb"%[\w.-]+;")
_DECLARED_ENTITY = re.compile(rb"<!ENTITY\s+([\w.-]+)\s+[\"']")
_ENTITY = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos);)([A-Za-z][\w.-]{0,99});")
_PROLOG_BYTES = 2**18


class _NullResolver(etree.Resolver):
    """With `collect_ids=False`, which allows duplicate ids, libxml2 requests the DTD despite `load_dtd=False`."""

    def resolve(self, url: str, public_id: str, context: Any) -> Any:
        return self.resolve_string(" ", context)


def parse_xml(file: InputFile, options: ReaderOptions) -> Element:
    content = file.content if _DECLARES_ENCODING.match(file.content) else options.decode_file(file).encode()
    if match := _SPACE_THEN_DECLARATION.match(content):
        content = match[2] + match[1] + content[match.end() :]
    safety_options = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
    parser = etree.XMLParser(remove_comments=True, remove_pis=True, collect_ids=False, **safety_options)
    parser.resolvers.add(_NullResolver())
    try:
        return etree.fromstring(_replace_dtd_entities(content), parser)
    except etree.XMLSyntaxError as error:
        log_entry = next(iter(parser.error_log.filter_from_errors()), None)
        message = _format_parse_error(file, log_entry) if log_entry else f"{file.path}: {error.msg}"
        raise InputError(f"{message}. Fix the XML.") from None


def _format_parse_error(file: InputFile, log_entry: Any) -> str:
    cause = log_entry.message.strip().splitlines()[0].rstrip(".")
    if log_entry.type_name == "ERR_INVALID_ENCODING":
        cause = "the bytes are not in the encoding that the file declares"
    # Strip libxml2's advice about its C API.
    cause = re.sub(r",? (?:use|try|see) (?:XML_PARSE_HUGE|xmlCtxt).*", "", cause)
    return f"{file.path}, line {log_entry.line}, column {log_entry.column}: {cause}"


def _replace_dtd_entities(content: bytes) -> bytes:
    """Resolve the character entities that TEI P4 takes from its DTD, using HTML's identical definitions."""
    declared: set[bytes] = set()
    if subset := _INTERNAL_SUBSET.match(content, content.find(b"<!DOCTYPE", 0, _PROLOG_BYTES), _PROLOG_BYTES):
        declared = set(_DECLARED_ENTITY.findall(subset[0]))
        content = content.replace(subset[0], _PARAMETER_ENTITY.sub(b"", subset[0]), 1)

    def replace_entity(entity: re.Match[bytes]) -> bytes:
        name = entity[1].decode() + ";"
        text = html.entities.html5.get(name, _UNDEFINED_ENTITY + name)
        return entity[0] if entity[1] in declared else "".join(f"&#{ord(character)};" for character in text).encode()

    return _ENTITY.sub(replace_entity, content)


def check_entities(text: str, file: InputFile) -> None:
    """Raise InputError if `text` contains an undefined entity. Those in headers and notes are already removed."""
    if _UNDEFINED_ENTITY in text:
        entity = "&" + text.partition(_UNDEFINED_ENTITY)[2].partition(";")[0] + ";"
        line = file.content.count(b"\n", 0, file.content.rfind(entity.encode())) + 1
        raise InputError(f"{file.path}, line {line}: {entity} is an external entity, which is never loaded. Inline it.")


def get_local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def get_text(element: Element) -> str:
    return etree.tostring(element, method="text", encoding="unicode", with_tail=False)


def surround_element(element: Element, before: str, after: str) -> None:
    element.text = before + (element.text or "")
    element.tail = after + (element.tail or "")
