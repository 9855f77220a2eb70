"""Validates the content of a stored file against its type."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stichos.data_prep.errors import make_damaged_file_error

get_type_adapter: Any = cache(TypeAdapter)


def validate_stored_content[Stored](stored_type: type[Stored], content: Any, file: object, remedy: str) -> Stored:
    try:
        return get_type_adapter(stored_type).validate_python(content)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"])) or "content"
        raise make_damaged_file_error(file, f"{key}: {details['msg'].lower()}", remedy) from None
