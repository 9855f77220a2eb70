"""Validates settings against the schema, and turns the first error into one message."""

import difflib
import reprlib
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stichos.data_prep.errors import InputError
from stichos.search.config.parsing import SPACE_KEYS
from stichos.search.config.schema import Config, SearchConfig, Settings
from stichos.search.config.space import Dimension, Space, TrialConfig
from stichos.trainables.config import TaggerConfig

Schema = type[BaseModel]


def validate_settings[Model: BaseModel](schema: type[Model], settings: Settings) -> Model:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise InputError(_format_error(error.errors()[0])) from None


def _format_error(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    match error["type"]:
        case "value_error":
            return f"{key}: {error['ctx']['error']}.".removeprefix(": ")
        case "missing":
            return f"{key} is missing a value. Set it in the config file, or as {key}=..."
        case "string_pattern_mismatch":
            return f"{key}: {error['input']!r} is not a valid directory name. Use letters, digits, spaces, . and -."
    return f"{key}: {error['msg'].lower()}, not {reprlib.repr(error['input'])}."


def iterate_keys(schema: Schema = Config, prefix: str = "") -> Iterator[str]:
    for name in schema.model_fields:
        yield prefix + name
        if section := _get_section_schema(schema, name):
            yield from iterate_keys(section, f"{prefix}{name}.")


def reject_unknown_keys(settings: Settings, schema: Schema, prefix: str = "", root: Schema | None = None) -> None:
    root = root or schema
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if name not in schema.model_fields:
            if key in iterate_keys(root):
                raise InputError(f"{key}: in a file, nest the parts of a key instead of joining them with dots.")
            raise InputError(f"unknown key {key}. Did you mean {_find_nearest_key(prefix, str(name), schema, root)}?")
        section = Dimension if prefix[:-1] in SPACE_KEYS else _get_section_schema(schema, name)
        if section and isinstance(value, dict):
            reject_unknown_keys(value, section, f"{key}.", root)


def _get_section_schema(schema: Schema, name: str) -> Schema | None:
    annotation = schema.model_fields[name].annotation
    if annotation == Space:
        return TrialConfig if schema is SearchConfig else TaggerConfig
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def _find_nearest_key(prefix: str, name: str, schema: Schema, root: Schema) -> str:
    """Return a similar key in the same section, or else the most similar key in `root`."""
    siblings = list(schema.model_fields)
    matches = [sibling for sibling in siblings if name in sibling] or difflib.get_close_matches(name, siblings, n=1)
    if matches:
        return prefix + matches[0]
    keys = [prefix + sibling for sibling in siblings]
    keys += sorted(iterate_keys(root), key=lambda key: key.startswith("tagger."))
    return max(keys, key=lambda key: difflib.SequenceMatcher(None, name, key.rpartition(".")[2]).ratio())
