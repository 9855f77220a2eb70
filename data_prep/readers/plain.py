"""Reads plain text and Tesserae's `.tess` files."""

import re

from stichos.data_prep.config import Language
from stichos.data_prep.readers.beta_code import convert_to_greek, is_beta_code
from stichos.data_prep.readers.document import Document, ReaderOptions, get_work_id
from stichos.data_prep.storage.files import InputFile

_CITATION = re.compile(r"^[^\S\n]*<[^<>\n]*>", re.MULTILINE)


def read_plain_text(file: InputFile, options: ReaderOptions) -> list[Document]:
    text = options.decode_file(file)
    text = convert_to_greek(text) if is_ascii_greek(text, options.language) else text
    return [Document(file.path, get_work_id(file.path), [text])]


def is_ascii_greek(text: str, language: Language) -> bool:
    return language == "grc" and text.isascii() and is_beta_code(text)


def read_tesserae(file: InputFile, options: ReaderOptions) -> list[Document]:
    return [Document(file.path, get_work_id(file.path), [_CITATION.sub("", options.decode_file(file))])]
