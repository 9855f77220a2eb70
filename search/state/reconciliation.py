"""Compares a config with a stored search, and decides whether to resume, extend, reset or reject it."""

import hashlib
import json
import logging
import math
import uuid
from dataclasses import replace

from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.errors import InputError, make_damaged_file_error
from stichos.data_prep.storage.paths import Location, parse_location
from stichos.data_prep.treebanks.loading import Treebank
from stichos.migrations import compute_former_treebank_digest
from stichos.search.config.loader import rebase_config
from stichos.search.config.schema import Config, Settings, flatten_dict
from stichos.search.layout import MLM_EXPORT, TAGGER_EXPORT, SearchLayout
from stichos.search.state.continuation import apply_budget_change, is_budget_change_allowed
from stichos.search.state.records import RunRecord, Stage, list_own_trials, select_best_run
from stichos.search.state.retention import list_tagger_candidates
from stichos.search.state.search_directory import SearchDirectory, has_model_files
from stichos.search.state.search_state import DATA_DIGESTS_KEY, REMEDY, SearchState
from stichos.search.state.tracking_uri import get_tracking_uri, is_default_store

# Inputs are compared by digest, so moving them or the output is not a change.
_PATH_KEYS = ("output", "start_from", "data.corpus", "data.treebank", "search.warm_start")
_RESOURCE_KEYS = ("search.concurrent_trials", "search.gpus_per_worker", "final.workers")

logger = logging.getLogger("stichos")


def reconcile_config(
    directory: SearchDirectory, config: Config, inputs: DataInputs, start_model: Location | None = None
) -> tuple[Config, DataInputs]:
    """Return the config and inputs to continue with. Raises InputError if they conflict with trained trials."""
    _require_referenced_records(directory)
    state, journal = directory.state, directory.journal
    if directory.best_trial or any(trial.is_running and trial.tokens for trial in journal.list_runs(Stage.TRIAL)):
        if config.search.warm_start and state.warm_start_points is None and _count_own_trials(directory):
            raise InputError(f"search.warm_start: {directory.layout.root} has trials already. Choose another name.")
        # The vocabulary of a search within `minutes` must not follow a later change of that key.
        is_new_search = state.settings.get("search.method") == "none" != config.search.method
        if state.has_former_defaults or (state.plan and not is_new_search):
            config = rebase_config(config, state.get_nested_settings())
        inputs = inputs.replace_config(config.data).replace_preprocessing_version(
            state.data_recipe, config.tagger.label
        )
        if inputs.treebank and state.settings[DATA_DIGESTS_KEY][1] == _digest_treebank(None, state.has_former_digest):
            _add_treebank(state, inputs.treebank)
        inputs = replace(inputs, excludes_treebank=False) if state.is_treebank_added_later else inputs
        settings = _build_settings(config, inputs, start_model, state.has_former_digest)
        _invalidate_deleted_models(directory)
        if changed_keys := _list_conflicting_keys(directory, settings):
            raise InputError(
                f"{directory.layout.root} contains a search that differs in {', '.join(changed_keys)}. "
                "Choose another name, or restore those settings."
            )
        if state.has_searched and _is_extension(directory, settings):
            state.has_searched = state.is_complete = False
            state.seconds_before_extension = journal.get_stage_seconds(Stage.TRIAL)
            state.spent_seconds, state.clock_start = 0.0, None
        apply_budget_change(directory, settings)
    else:
        settings = _build_settings(config, inputs, start_model)
        if state.settings and (state.has_searched or _list_conflicting_keys(directory, settings)):
            state = directory.state = SearchState(id=state.id, directory=state.directory)
            directory.unsaved_records, directory.discarded_runs = [], list(journal.records)
            journal.records.clear()
        state.has_former_defaults = state.has_former_digest = False
        if not journal.list_runs(Stage.TRIAL):
            state.plan, state.clock_start, state.warm_start_points = None, None, None
        elif config.search.warm_start and _count_own_trials(directory):
            state.warm_start_points = state.warm_start_points or []  # Imports would overwrite the open trials.
        inputs = inputs.replace_preprocessing_version(state.data_recipe, config.tagger.label)
    state.settings = settings
    if _is_copy_in_same_store(directory):
        state.id = uuid.uuid4().hex  # With the same id, it would overwrite the original's MLflow runs.
    return config, inputs


def _require_referenced_records(directory: SearchDirectory) -> None:
    records = directory.journal.records
    for name in [*directory.state.exports.values(), *(run.source for run in records.values() if run.source)]:
        if name not in records:
            raise make_damaged_file_error(directory.layout.journal, f"{name}.json is missing", REMEDY)


def _build_settings(
    config: Config, inputs: DataInputs, start_model: Location | None, has_former_digest: bool = False
) -> Settings:
    settings = {key: value for key, value in flatten_dict(config.to_stored_dict()).items() if key not in _PATH_KEYS}
    # The name of the cached start model contains its digest.
    start_digest = start_model.name if start_model else None
    digests = [inputs.compute_fingerprint(), _digest_treebank(inputs.treebank, has_former_digest)]
    return settings | {"start_from": start_digest, DATA_DIGESTS_KEY: digests}


def _digest_treebank(treebank: Treebank | None, has_former_digest: bool) -> str:
    splits = None
    if treebank:
        splits = [
            [(sentence.words, sentence.tags, sentence.xpos, sentence.feats) for sentence in split]
            for split in (treebank.train, treebank.dev, treebank.test)
        ]
    if has_former_digest:
        return compute_former_treebank_digest(splits)
    return hashlib.sha256(json.dumps(splits).encode()).hexdigest()


def _add_treebank(state: SearchState, treebank: Treebank) -> None:
    """The shards stay as they are. The tagger's scores count the test sentences that are in them."""
    digests = [state.settings[DATA_DIGESTS_KEY][0], _digest_treebank(treebank, state.has_former_digest)]
    state.settings = state.settings | {DATA_DIGESTS_KEY: digests}
    state.is_treebank_added_later, state.is_complete = True, False


def _list_conflicting_keys(directory: SearchDirectory, settings: Settings) -> list[str]:
    state, mutable_prefixes = directory.state, list(_RESOURCE_KEYS)
    if settings.get("search.trials", math.inf) >= _count_own_trials(directory):
        mutable_prefixes.append("search.trials")
    if not state.has_searched or _is_extension(directory, settings):
        mutable_prefixes.append("search.minutes")
    if not directory.journal.list_completed_finals():
        mutable_prefixes.append("final.")
    if is_budget_change_allowed(directory, settings):
        mutable_prefixes += ["final.budget.", "minutes"] if state.plan and settings["minutes"] else ["final.budget."]
    if TAGGER_EXPORT not in state.exports:
        mutable_prefixes.append("tagger.")
    keys = sorted(key for key in state.settings | settings if not key.startswith(tuple(mutable_prefixes)))
    return [key for key in keys if state.settings.get(key) != settings.get(key)]


def _count_own_trials(directory: SearchDirectory) -> int:
    return len(list_own_trials(directory.journal.list_runs(Stage.TRIAL)))


def _is_extension(directory: SearchDirectory, settings: Settings) -> bool:
    """Whether `settings` adds trials, or changes the time limit of an incomplete grid."""
    stored, trial_count, own_count = (
        directory.state.settings,
        settings.get("search.trials", 0),
        _count_own_trials(directory),
    )
    has_new_limit = settings.get("search.minutes") != stored.get("search.minutes")
    return trial_count > stored.get("search.trials", own_count) or (
        settings["search.method"] == "grid" and own_count < trial_count and has_new_limit
    )


def _invalidate_deleted_models(directory: SearchDirectory) -> None:
    """Reopen the stages whose exported model and checkpoint are both missing."""
    layout, exports, journal = directory.layout, directory.state.exports, directory.journal

    def is_checkpoint_missing(run: RunRecord) -> bool:
        has_checkpointed = run.best_score is not None and not run.is_running
        return has_checkpointed and not has_model_files(layout.get_checkpoint(run.name))

    for target in (layout.mlm, layout.tagger):
        if target.name in exports and not has_model_files(target):
            logger.info("The model in %s is missing, and will be rebuilt", target)
            del exports[target.name]
            directory.state.is_complete = False
    lost_runs: list[RunRecord] = []
    if MLM_EXPORT not in exports:
        exports.pop(TAGGER_EXPORT, None)
        lost_runs += filter(is_checkpoint_missing, journal.list_completed_finals())
    candidates = list_tagger_candidates(journal)
    if TAGGER_EXPORT not in exports and candidates and is_checkpoint_missing(select_best_run(candidates)):
        lost_runs += [tagger for tagger in candidates if not tagger.is_running]
    if any(run.stage == Stage.FINAL for run in lost_runs):
        directory.state.spent_seconds, directory.state.clock_start = 0.0, None
    for run in lost_runs:
        journal.records[run.name] = replace(run, is_model_lost=True)
        directory.unsaved_records.append(journal.records[run.name])


def _is_copy_in_same_store(directory: SearchDirectory) -> bool:
    path, output = directory.layout.root, directory.layout.root.parent
    if not directory.state.directory or (original := parse_location(directory.state.directory)) == path:
        return False
    if not is_default_store(get_tracking_uri(output), output):
        return True  # The original may be on another machine that shares the store.
    return original.name != path.name and SearchLayout(output / original.name).state.exists()
