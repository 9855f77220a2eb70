"""Loads state.json and the journal, in any stored format."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import yaml

from stichos.data_prep.errors import InputError, StorageError, make_damaged_file_error
from stichos.data_prep.storage.paths import list_directory, parse_location, read_json
from stichos.data_prep.versions import PREPROCESSING_VERSION, check_format_version
from stichos.migrations import SEARCH_STATE_VERSION, migrate_search_state
from stichos.search.config.schema import Config, Settings, unflatten_dict
from stichos.search.layout import SearchLayout
from stichos.search.planning.plan import SearchPlan
from stichos.search.state.journal import Journal
from stichos.search.state.records import RunRecord, Stage
from stichos.search.state.validation import validate_stored_content

# The key in `settings` of the data fingerprint and the treebank digest.
DATA_DIGESTS_KEY = "the data's content"
REMEDY = "Restore it from a backup, or choose another name"


@dataclass
class SearchState:
    """The content of state.json."""

    format_version: int = SEARCH_STATE_VERSION
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    data_recipe: int = PREPROCESSING_VERSION
    """The preprocessing version that the search started with."""
    settings: Settings = field(default_factory=dict)
    """The flattened config, with digests instead of paths."""
    has_former_defaults: bool = False
    """An earlier release started the search, so `settings` replaces the preset and the defaults."""
    has_former_digest: bool = False
    """`settings` has the treebank digest of formats 1 and 2."""
    has_searched: bool = False
    """The trial stage is complete."""
    seconds_before_extension: float = 0.0
    """Trial time that does not count against `search.minutes`, which restarts when a search is extended."""
    exports: dict[str, str] = field(default_factory=dict)
    """The name of the run in each of mlm/ and tagger/."""
    is_complete: bool = False
    """All stages and the MLflow export are complete."""
    directory: str | None = None
    """The search's path when it was last opened for writing."""
    needs_repair: bool = False
    """Its scores and registered models may predate 0.9.0."""
    plan: SearchPlan | None = None
    """Set in a search within `minutes`."""
    spent_seconds: float = 0.0
    """The part of `minutes` that was used before `clock_start`."""
    clock_start: float | None = None
    """The `time.time()` at which the latest command started."""
    tagger_limit_seconds: dict[str, float] = field(default_factory=dict)
    """The time limit of each tagger in a search within `minutes`, by its source and its settings."""
    continuation_count: int = 0
    """The number of times that the budget was raised after a final training."""
    limits_before_continuation: Settings = field(default_factory=dict)
    """The values of `minutes` and `final.budget` before they were last raised."""
    is_treebank_added_later: bool = False
    """The treebank was added after the data was prepared."""
    warm_start_points: list[Settings] | None = None
    """Settings to try first, from `search.warm_start`. None until that search has been read."""

    def get_nested_settings(self) -> Settings:
        nested = unflatten_dict({key: value for key, value in self.settings.items() if key != DATA_DIGESTS_KEY})
        return nested | {"search": {"space": {}} | nested["search"]}

    def build_config(self) -> Config:
        """Return the search's config, with placeholders for its data."""
        return Config(**self.get_nested_settings() | {"data": {"corpus": "unused", "treebank": "unused"}})


def load_search_state(layout: SearchLayout, journal: Journal) -> tuple[SearchState, list[RunRecord]]:
    """Fill `journal`, and return the state and the records that a migration created. Nothing is written."""
    if not layout.state.exists():
        if any(entry != layout.lock for entry in list_directory(layout.root)):
            raise InputError(f"{layout.root} exists and is not a search. Choose another name.")
        return SearchState(), []
    content = read_json(layout.state, REMEDY)
    if not (isinstance(content, dict) and isinstance(version := content.get("format_version"), int)):
        raise InputError(
            f"{layout.state} was not written by Stichos, so {layout.root} is not a search. Choose another name."
        )
    try:
        check_format_version(layout.root, version, SEARCH_STATE_VERSION)
        check_format_version(layout.root, content.get("data_recipe", 1), PREPROCESSING_VERSION)
        journal.load_records()
        content, migrated = migrate_search_state(
            content, layout.summary.exists, lambda: _find_original_directory(layout, journal)
        )
        if content["settings"] and DATA_DIGESTS_KEY not in content["settings"]:
            raise KeyError(DATA_DIGESTS_KEY)
    except (KeyError, TypeError, AttributeError) as error:
        raise make_damaged_file_error(layout.state, repr(error), REMEDY) from error
    records = [journal.parse_record(record, layout.state) for record in migrated]
    return validate_stored_content(SearchState, content, layout.state, REMEDY), records


def _find_original_directory(layout: SearchLayout, journal: Journal) -> str | None:
    with suppress(OSError, StorageError, KeyError, TypeError, yaml.YAMLError):
        output = parse_location(yaml.safe_load(layout.config.read_bytes())["output"])
        return str(output / journal.records[Stage.SEARCH].tags["search"])
    return None
