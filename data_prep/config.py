"""The `data` section of a config, and the base classes of config sections and stored files."""

from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from stichos.data_prep.errors import InputError
from stichos.data_prep.languages import normalize_language_code

# An ISO 639 code or `other`, as `normalize_language_code` returns it.
Language = str
# The CoNLL-U column that a tagger predicts.
Label = Literal["upos", "xpos", "feats"]

NEW_TESTAMENT = "sblgnt"
MIN_VOCAB_SIZE, MAX_VOCAB_SIZE = 300, 1_000_000


class ConfigSection(BaseModel):
    """Base class of config sections: immutable, and unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class StoredModel(BaseModel):
    """Base class of stored JSON files. A field's alias is its key on disk, and None fields are omitted."""

    model_config = ConfigDict(populate_by_name=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)


class DataConfig(ConfigSection):
    """The field names are part of the data fingerprint, so renaming one invalidates every cache."""

    corpus: list[str] = Field(min_length=1, description="Files, directories, globs, archives or source names.")
    treebank: list[str] = Field([], description="The first provides the dev and test sets. Unset: no tagger.")
    language: Language = Field("grc", description="An ISO 639 code, or `other`. It selects the text rules.")
    encoding: str = Field("utf-8", description="The encoding of the corpus files.")
    lowercase: bool = Field(False, description="Fold case in the tokenizer.")
    strip_accents: bool = Field(False, description="Drop accents and breathings in the tokenizer.")
    deduplicate: bool = Field(True, description="Keep one copy of a passage that occurs in several files.")
    vocab_size: int = Field(
        4096, ge=MIN_VOCAB_SIZE, le=MAX_VOCAB_SIZE, description="The maximum size of the BPE vocabulary."
    )
    min_frequency: int = Field(2, ge=1, description="The minimum count of a pair that BPE merges.")
    validation_share: float = Field(0.02, gt=0, le=0.5, description="The fraction of words used for validation.")
    author: list[str] = Field([], description="Glob patterns for the files of the model's target author.")
    author_sentences: int = Field(2500, ge=0, description="The number of sentences held out for `stichos author`.")

    @classmethod
    def from_arguments(cls, **settings: Any) -> Self:
        """Validate `settings` for a command that has no config file. Raises InputError."""
        try:
            return cls(**settings)
        except ValidationError as error:
            raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ") + ".") from None

    @field_validator("corpus", "treebank", "author", mode="before")
    @classmethod
    def _coerce_to_list(cls, entries: object) -> object:
        return [] if entries is None else [entries] if isinstance(entries, str | int) else entries

    @field_validator("language", mode="before")
    @classmethod
    def _normalize_language(cls, code: object) -> Language:
        return normalize_language_code(code)

    @field_validator("corpus", "treebank")
    @classmethod
    def _reject_blank_entries(cls, entries: list[str]) -> list[str]:
        if not all(entry.strip() for entry in entries):
            raise ValueError("an entry is blank; give a file, directory, glob or archive")
        return entries

    @field_validator("author")
    @classmethod
    def _check_patterns(cls, patterns: list[str]) -> list[str]:
        if not all(PurePath(pattern.strip()).parts for pattern in patterns):
            raise ValueError("a pattern is blank; give one such as 'cicero.*'")
        return patterns

    @model_validator(mode="after")
    def _check_demo_treebank_language(self) -> Self:
        if NEW_TESTAMENT in self.treebank and self.language != "grc":
            raise ValueError(
                f"the demo's treebank is Greek, but the language is {self.language}; "
                "set data.treebank to a directory, or to null for no tagger"
            )
        return self

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding; try utf-8, utf-16 or cp1253") from None
        return encoding
