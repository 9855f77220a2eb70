"""Builds a config by merging the defaults, a preset or file, and `key=value` overrides."""

import glob
import os
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from stichos.cluster.job import get_persistent_directory, has_uploaded_working_directory
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.sources import is_source_name
from stichos.search.config.parsing import SPACE_KEYS, ReplacementSpace, get_section, parse_overrides, read_config_file
from stichos.search.config.schema import (
    DEFAULT_SPACE,
    Config,
    FinalConfig,
    FinetuneConfig,
    SearchConfig,
    Settings,
    UserOverrides,
    flatten_dict,
)
from stichos.search.config.space import count_grid_points
from stichos.search.config.validation import reject_unknown_keys, validate_settings
from stichos.search.layout import SearchLayout
from stichos.trainables.config import ARCHITECTURE_KEYS, PretrainConfig
from stichos.trainables.models.source import is_hub_id

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
_START_FROM_DEFAULTS = Path(__file__).with_name("start_from.yaml")
_TIMED_DEFAULTS = Path(__file__).with_name("timed.yaml")
_BUDGET_KEYS = ("search.minutes", "search.budget", "final.budget")
_VOCAB_SIZE_BY_MIN_MINUTES = {0: 48_000, 3: 96_000, 15: 192_000}
_MINIMAL = {"data": {"corpus": "unused"}, "search": {"space": {}}}
# Without a search, the only trial takes one step. It initializes the model, and the final training does the rest.
_SINGLE_TRIAL = {
    "trials": 1,
    "budget": {"tokens": 1},
    "objective": "val_loss",
    "initial_trials": [],
    "warm_start": None,
}


def load_config(arguments: list[str], is_search: bool = True) -> Config:
    """Parse the `arguments` of `stichos search`, or of `stichos train` unless `is_search`.

    Paths become absolute, so config.yaml works from any directory.
    """
    has_source = bool(arguments) and ("=" not in arguments[0] or Path(arguments[0]).is_file())
    source, overrides = (arguments[0], arguments[1:]) if has_source else ("demo", arguments)
    user_layers: list[Settings]
    if source in PRESETS:
        preset, user_layers = read_config_file(PRESETS[source]), []
    elif (file := Path(source)).exists():
        settings = _rebase_stored_paths(read_config_file(file), file)
        preset, user_layers = (settings, []) if "manual" in settings else ({}, [settings])  # A copy of a preset.
    else:
        raise InputError(f"{source} is neither a file nor a preset. The presets are {', '.join(PRESETS)}.")
    user_layers.append(parse_overrides(overrides))
    if not is_search:
        user_layers.append({"search": {"method": "none"}})

    user_settings = reduce(_merge_settings, user_layers)
    base = native_base = _build_base_settings(preset, user_settings)
    if user_settings.get("start_from") or preset.get("start_from"):
        base, native_base = _build_start_settings(base, "external"), _build_start_settings(base, "native")
    return _resolve_paths(_build_config(base, UserOverrides(tuple(user_layers), native_base)))


def _build_base_settings(preset: Settings, user_settings: Settings) -> Settings:
    """Return the defaults and the preset, for a search within `minutes` or for one with budgets."""
    method = get_section(user_settings, "search").get("method")
    manual, user_keys = get_section(preset, "manual"), flatten_dict(user_settings)
    preset = {key: value for key, value in preset.items() if key != "manual"}
    for settings in (preset, manual):
        reject_unknown_keys(settings, Config)
    has_budgets = method == "grid" or any(key.startswith(_BUDGET_KEYS) for key in user_keys)
    minutes = user_settings.get("minutes", None if manual and has_budgets else preset.get("minutes"))
    base: Settings = {"data": {}, "pretrain": {}, "tagger": {"space": {}}}
    if minutes is None:
        base["search"] = {"budget": SearchConfig.model_fields["budget"].default.model_dump(), "space": DEFAULT_SPACE}
        base = reduce(_merge_settings, [base | {"final": FinalConfig().model_dump()}, preset, manual])
        if method == "grid":
            base["search"] = base["search"] | {"minutes": None, "prune_after": 1}
        return base | {"minutes": None}
    base["data"]["vocab_size"] = _choose_vocab_size(validate_settings(Config, _MINIMAL | {"minutes": minutes}))
    base = _merge_settings(base, read_config_file(_TIMED_DEFAULTS))
    # Every worker needs a sequence of each batch.
    batch_range = base["search"]["space"]["batch_size"]["loguniform"]
    counts = (str(user_keys.get(key)) for key in ("final.workers", "search.workers_per_trial"))
    if (worker_count := max((int(count) for count in counts if count.isdecimal()), default=1)) > int(batch_range[0]):
        batch_range[:] = worker_count, max(int(batch_range[1]), 2 * worker_count)
    return _merge_settings(base, preset)


def _choose_vocab_size(config: Config) -> int:
    """A larger vocabulary lowers the loss per word, but takes longer to initialize and export."""
    return max(size for minutes, size in _VOCAB_SIZE_BY_MIN_MINUTES.items() if (config.minutes or 0) >= minutes)


def _build_start_settings(base: Settings, origin: str) -> Settings:
    """Return `base` for continued pretraining, in which the model determines the architecture."""
    pretrain = {key: value for key, value in base["pretrain"].items() if key not in ARCHITECTURE_KEYS}
    defaults = read_config_file(_START_FROM_DEFAULTS)[origin]
    defaults["search"]["space"] = ReplacementSpace(defaults["search"]["space"])
    return _merge_settings(base | {"pretrain": pretrain}, defaults)


def load_finetune_config(overrides: list[str]) -> FinetuneConfig:
    settings = parse_overrides(overrides)
    reject_unknown_keys(settings, FinetuneConfig)
    return validate_settings(FinetuneConfig, _apply_layer({"tagger": {"space": {}}}, settings))


def rebase_config(config: Config, base: Settings) -> Config:
    """Apply the user's overrides in `config` to `base` instead of the preset and the defaults."""
    data_paths = {"corpus": config.data.corpus, "treebank": config.data.treebank}
    paths: Settings = {"output": config.output, "start_from": config.start_from, "data": data_paths}
    paths["search"] = {"warm_start": config.search.warm_start}
    return _build_config(base, replace(config._overrides, layers=(*config._overrides.layers, paths)))


def apply_native_recipe(config: Config) -> Config:
    """Return `config` with the defaults for a `start_from` model that Stichos pretrained."""
    return rebase_config(config, config._overrides.native_base)


def _build_config(settings: Settings, overrides: UserOverrides) -> Config:
    for layer in overrides.layers:
        reject_unknown_keys(layer, Config)
        settings = _apply_layer(settings, layer)
    if get_section(settings, "search").get("method") == "none":
        settings = _merge_settings(settings, {"search": _SINGLE_TRIAL})
        # Only the scaling law can choose from the space without a search.
        if settings.get("minutes") is None or settings.get("start_from"):
            settings["search"] |= {"space": {}, "minutes": None}
    config = validate_settings(Config, settings)
    config._overrides = overrides
    search, data = config.search, config.data
    # A preset may give a searched setting a value, which applies only if the user removes it from the space.
    pretrain = PretrainConfig(**config.pretrain.model_dump(exclude=set(search.space), exclude_unset=True))
    if search.method == "grid":
        search = search.model_copy(update={"trials": int(count_grid_points(search.space)) + len(search.initial_trials)})
    elif len(search.initial_trials) > search.trials and not config.is_planned("search.trials"):
        search = search.model_copy(update={"trials": len(search.initial_trials)})
    if config.searched_vocab_sizes:
        data = data.model_copy(update={"vocab_size": max(config.searched_vocab_sizes)})
    return config.model_copy(update={"pretrain": pretrain, "search": search, "data": data})


def _apply_layer(settings: Settings, layer: Settings) -> Settings:
    """Merge `layer`. A setting that it fixes under `pretrain`, or sets to null in a space, is no longer searched."""
    fixed = get_section(layer, "pretrain")
    for setting in fixed:
        if get_section(layer, "search", "space").get(setting) is not None:
            raise InputError(f"{setting} is set under both pretrain and search.space. Remove one of the two.")
    merged = _merge_settings(settings, layer)
    for section, excluded in (("search", fixed), ("tagger", {})):
        if space := get_section(merged, section, "space"):
            space = {name: values for name, values in space.items() if values is not None and name not in excluded}
            merged[section] = merged[section] | {"space": space}
    return merged


def _merge_settings(base: Any, override: Any, key: str = "") -> Any:
    is_dimension = key[1:].rpartition(".")[0] in SPACE_KEYS
    if override is None and isinstance(base, dict) and not is_dimension:
        return base  # YAML parses a section whose keys are all commented out as null.
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    # A budget or a dimension is replaced whole, because a mix of old and new limits is never intended.
    if is_dimension or isinstance(override, ReplacementSpace) or (key.endswith(".budget") and any(override.values())):
        return override
    return base | {name: _merge_settings(base.get(name), value, f"{key}.{name}") for name, value in override.items()}


def _rebase_stored_paths(settings: Settings, file: Path) -> Settings:
    """If `file` is a search's config.yaml, update its paths for an output directory that was moved or copied."""
    layout, old_output = SearchLayout(file.resolve().parent), settings.get("output")
    if file.resolve() != layout.config or not layout.state.is_file() or not isinstance(old_output, str):
        return settings
    new_output, start_from = str(layout.root.parent), settings.get("start_from")
    if isinstance(start_from, str) and start_from.startswith(f"{old_output}/"):
        moved = new_output + start_from.removeprefix(old_output)
        settings = settings | {"start_from": moved if Path(moved).exists() else start_from}
    return settings | {"output": new_output}


def _resolve_paths(config: Config) -> Config:
    output, start_from = config.output, config.start_from
    paths = {key: list(map(_resolve_input_path, getattr(config.data, key))) for key in ("corpus", "treebank")}
    if isinstance(output, Path):
        if output.parts and output.parts[0].endswith(":"):
            raise InputError(f"output={output} is not a directory. A bucket URL has two slashes: s3://BUCKET/PATH.")
        output = (get_persistent_directory() / _expand_home(output)).resolve()
    if start_from and "://" not in start_from and not is_hub_id(start_from):
        start_from = _resolve_input_path(start_from)
    data, search = config.data.model_copy(update=paths), config.search
    if search.warm_start and "://" not in search.warm_start:
        search = search.model_copy(
            update={"warm_start": str(get_persistent_directory() / _expand_home(search.warm_start))}
        )
    return config.model_copy(update={"data": data, "search": search, "output": output, "start_from": start_from})


def _resolve_input_path(entry: str) -> str:
    if "://" in entry:
        raise InputError(f"{entry}: URLs are not supported as input. Download the file and pass its path.")
    path = _expand_home(entry)
    # The absolute path of an uploaded working directory is invalid in a later job.
    if is_source_name(entry) or has_uploaded_working_directory():
        return str(path)
    # Glob characters in the working directory's own path must match literally.
    is_pattern = not path.exists() and glob.escape(entry) != entry
    return str(Path(glob.escape(str(Path.cwd())) if is_pattern else Path.cwd()) / path)


def _expand_home(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown ~user)
