"""Upgrades of stored formats, each applied once on load. They are pure functions of plain dicts.

This module imports nothing from the project: it describes the old formats itself, so refactoring cannot change them.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

Json = dict[str, Any]

SEARCH_STATE_VERSION = 7

# Snapshot format 1 indexed optimizer state in this order of modules, with each weight before its bias.
_V1_INPUT_MODULES = ("output_bias", "encoder.words", "encoder.positions", "encoder.norm")
_V1_LAYER_MODULES = ("qkv", "attention_out", "attention_norm", "expand", "contract", "output_norm")
_V1_HEAD_MODULES = ("transform", "transform_norm", "classifier", "affixes", "affixes.0", "affixes.1", "morphology")
_V1_MUON_WEIGHT = re.compile(r"(.*\.(qkv|attention_out|expand|contract)|transform)\.weight")
_V1_ADAMW_STATES = ("exp_avg", "exp_avg_sq", "step")

# The config keys that each search state format added, with the values that describe the earlier behaviour.
_SETTINGS_ADDED_BY_FORMAT: dict[int, Json] = {
    3: {
        "start_from": None,
        "search.method": "tpe",
        "pretrain.objective": "roberta",
        "pretrain.scheduler_interval": 1,
        "tagger.label": "upos",
        "tagger.trials": 1,
        "tagger.patience": None,
        "tagger.optimizer": "adamw",
        "tagger.label_piece": "all",
        "tagger.affixes": False,
        "tagger.morphology_weight": 0,
        "tagger.context": False,
    },
    4: {
        "pretrain.affixes": False,
        "pretrain.sampled_softmax": False,
        "tagger.paradigms": False,
        "tagger.affix_dropout": 0,
        "tagger.token_dropout": 0,
        "tagger.train_embeddings": True,
        "tagger.self_training": 0,
    },
    5: {"data.author": [], "data.author_sentences": 2500, "final.author_share": 0.5},
    7: {
        "minutes": None,
        "pretrain.intermediate_ratio": 4,
        "search.objective": "val_loss",
        "search.initial_trials": [],
    },
}


def migrate_search_state(
    state: Json, has_summary: Callable[[], bool], find_directory: Callable[[], str | None]
) -> tuple[Json, list[Json]]:
    """Return state.json in the current format, and the journal records that format 1 stored inside it."""
    version, records = state["format_version"], list[Json]()
    if version == SEARCH_STATE_VERSION:
        return state, records
    if version == 1:
        state, records = _split_v1_search_state(state, has_summary())
    settings = state["settings"]
    for new_version, added_settings in _SETTINGS_ADDED_BY_FORMAT.items():
        if settings and version < new_version:
            settings = added_settings | settings
    if version <= 3:
        # Format 3 set has_former_defaults only for a search that was started in format 1 or 2.
        state = state | {"has_former_digest": version <= 2 or state["has_former_defaults"]}
    if version <= 5:
        state = state | {"directory": find_directory(), "needs_repair": True}
    return state | {"format_version": SEARCH_STATE_VERSION, "settings": settings, "has_former_defaults": True}, records


def migrate_run_record(record: Json) -> Json:
    """Before search state 7, a trial that ran out of time had the status of a pruned one."""
    is_timed_out = record.get("status") == "pruned" and record.get("reason") == "search.minutes ran out"
    return record | {"status": "out of time"} if is_timed_out else record


def _split_v1_search_state(state: Json, has_summary: bool) -> tuple[Json, list[Json]]:
    """Format 1 stored completed stages in state.json, without curves, and identified runs by MLflow run id."""
    stages, search_id = state["stages"], state["mlflow_run_id"]
    settings = {"data.deduplicate": True} | state["settings"]
    if stages and not any("optimizer" in key for key in settings):
        settings |= {"pretrain.optimizer": "adamw", "pretrain.compile": False}

    trials = [run | {"stage": "trial", "key": run["run_id"]} for run in stages.get("search", [])]
    records, exports = [{"name": "search", "stage": "search", "params": {}, "key": search_id}, *trials], {}
    if final := stages.get("final"):
        succeeded = [run for run in trials if run["status"] in ("finished", "pruned") and run["best"] is not None]
        source = min(succeeded, key=lambda run: run["best"])["name"]
        records.append(final["entry"] | {"stage": "final", "key": final["entry"]["run_id"], "source": source})
        exports["mlm"] = final["best"]["name"]
    if scores := dict(stages.get("tagger") or {}):
        tagger = {"best": scores.pop("dev_accuracy"), "source": scores.pop("source"), "key": scores.pop("run_id")}
        records.append(
            tagger | {"name": "tagger", "stage": "tagger", "params": {}, "status": "finished", "scores": scores}
        )
        exports["tagger"] = "tagger"
    return {
        "id": search_id,
        "data_recipe": state.get("data_recipe", 1),
        "settings": settings,
        "has_searched": "search" in stages,
        "exports": exports,
        "is_complete": has_summary,
    }, records


def compute_former_treebank_digest(splits: Sequence[Sequence[tuple[Any, ...]]] | None) -> str:
    """Return the digest in search states 1 and 2. Each sentence in `splits` starts with its words and UPOS tags."""
    text = "None"
    if splits:
        text = "Treebank(train=[{}], dev=[{}], test=[{}])".format(
            *(", ".join(f"TaggedSentence(words={row[0]!r}, tags={row[1]!r})" for row in split) for split in splits)
        )
    return hashlib.sha256(text.encode()).hexdigest()


def migrate_model_metadata(metadata: Json) -> Json:
    """Upgrade the `stichos` object of a model's config.json to format 2, which added four keys."""
    if metadata["format_version"] != 1:
        return metadata
    defaults = {"label": "upos", "reads_context": False, "label_piece": "all", "converted_from": None}
    return defaults | metadata | {"format_version": 2}


def migrate_snapshot(tensors: dict[str, Any], metadata: Json) -> tuple[dict[str, Any], Json]:
    """Upgrade a snapshot to format 2, which keys optimizer state by parameter name and numbers the data phases."""
    if metadata["format_version"] != 1:
        return tensors, metadata
    shapes = {name: tuple(tensors[f"weights/{name}"].shape) for name in _list_v1_parameters(tensors)}
    muon_shapes = {name: shapes[name] for name in shapes if "muon/0" in tensors and _V1_MUON_WEIGHT.fullmatch(name)}
    adamw_shapes = {name: shapes[name] for name in shapes if name not in muon_shapes}
    migrated = {key: tensor for key, tensor in tensors.items() if not key.startswith(("adamw/", "muon/"))}
    migrated |= _rename_adamw_state(tensors, adamw_shapes) | _unstack_muon_state(tensors, muon_shapes)

    position = dict(metadata["position"])
    if "steps" in position:  # Fine-tuning counts epochs, and has no data phases.
        first_step = position.get("authors_first_step")
        position |= {"phase_index": int(first_step is not None), "authors_first_step": first_step or 0}
    return migrated, metadata | {"format_version": 2, "position": position}


def _list_v1_parameters(tensors: dict[str, Any]) -> list[str]:
    """Return the parameter names in format 1's order, which safetensors does not preserve."""
    names = [key.removeprefix("weights/") for key in tensors if key.startswith("weights/")]
    layer_count = sum(name.endswith(".qkv.weight") for name in names)
    layers = [f"encoder.layers.{index}.{module}" for index in range(layer_count) for module in _V1_LAYER_MODULES]
    modules = [*_V1_INPUT_MODULES, *layers, *_V1_HEAD_MODULES]
    return sorted(
        names, key=lambda name: (modules.index(name.removeprefix("tagger.").rsplit(".", 1)[0]), name.endswith(".bias"))
    )


def _rename_adamw_state(tensors: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Format 1 has the matrices' state and then the vectors', each grouped by `_V1_ADAMW_STATES`."""
    names = list(shapes)
    if sum(key.startswith("adamw/") for key in tensors) < len(_V1_ADAMW_STATES) * len(names):
        names.remove("tagger.encoder.words.weight")  # The only parameter that could be frozen.
    groups = ([name for name in names if len(shapes[name]) == ndim] for ndim in (2, 1))
    keys = [f"adamw/{name}/{state}" for group in groups for state in _V1_ADAMW_STATES for name in group]
    return {key: tensors[f"adamw/{index}"] for index, key in enumerate(keys)}


def _unstack_muon_state(tensors: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Format 1 has one stack of momentum buffers for each matrix shape, ignoring transposition."""
    keys_by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, (row_count, column_count) in shapes.items():
        chunk_count = 3 if name.endswith("qkv.weight") else 1
        chunk_shape = tuple(sorted((row_count // chunk_count, column_count)))
        keys_by_shape[chunk_shape] += [f"muon/{name}/momentum_buffer.{index}" for index in range(chunk_count)]
    # Cloned, because pickling a view for another worker would copy its whole stack.
    return {
        key: momentum.clone()
        for index, keys in enumerate(keys_by_shape.values())
        for key, momentum in zip(keys, tensors[f"muon/{index}"], strict=True)
    }
