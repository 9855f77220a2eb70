"""Parses YAML files and `key=value` overrides into nested settings."""

from pathlib import Path
from typing import Any

import yaml

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.files import decode_text, read_file
from stichos.search.config.schema import Settings

SPACE_KEYS = ("search.space", "tagger.space")
_MAX_CONFIG_CHARACTERS = 1_000_000
_NULL_SPELLINGS = ("", "~", "null", "Null", "NULL", "None")


class ReplacementSpace(dict[str, Any]):
    """A space that replaces the inherited one instead of merging with it."""


class _StringLoader(yaml.BaseLoader):
    """Leaves scalars as strings for pydantic to convert. YAML's implicit types misread `1e-4`, `no` and `010`."""

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return None if text in _NULL_SPELLINGS and not node.style else text

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _parse_yaml(text: str, origin: object) -> Any:
    if len(text) > _MAX_CONFIG_CHARACTERS:
        raise InputError(f"{origin} has over {_MAX_CONFIG_CHARACTERS:,} characters. Check that it is a config.")
    try:
        return yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}, line {line}: {error.problem}. Fix the YAML.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{origin} has control characters or is nested too deeply. Fix the YAML.") from None


def read_config_file(path: Path) -> Settings:
    settings = _parse_yaml(decode_text(read_file(path), path), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} contains no settings. Write a YAML mapping, such as `data: {{corpus: texts}}`.")
    for section in ("search", "tagger"):
        if isinstance(space := get_section(settings, section).get("space"), dict):
            settings[section]["space"] = ReplacementSpace(space)
    return settings


def parse_overrides(overrides: list[str]) -> Settings:
    settings: Settings = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise InputError(f"{override} is not KEY=VALUE. Write a list as 'data.corpus=[a, b]', and quote a glob.")
        *section_names, name = key.split(".")
        section = settings
        for section_name in section_names:
            section[section_name] = get_section(section, section_name)
            section = section[section_name]
        if key == "data.corpus" and name in section:
            raise InputError("data.corpus is set twice. Write one list: 'data.corpus=[a, b]'.")
        value = _parse_yaml(text, key) if text.startswith(("[", "{")) else None if text in _NULL_SPELLINGS else text
        section[name] = ReplacementSpace(value) if key in SPACE_KEYS and isinstance(value, dict) else value
    return settings


def get_section(settings: Settings, *path: str) -> Settings:
    """Return the mapping at `path`, or an empty one."""
    for name in path:
        value = settings.get(name)
        settings = value if isinstance(value, dict) else {}
    return settings
