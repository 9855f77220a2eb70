"""An open search directory: its state, its journal and its exported models."""

import math
from typing import NamedTuple

import yaml

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import (
    Location,
    copy_files,
    list_directory,
    remove_path,
    remove_temporary_files,
    write_json,
    write_text,
)
from stichos.search.config.schema import Config
from stichos.search.layout import MLM_EXPORT, MODEL_CARD_FILE, TAGGER_EXPORT, SearchLayout
from stichos.search.state.journal import Journal
from stichos.search.state.records import RunRecord, RunStatus, Stage, list_lineage, select_best_run
from stichos.search.state.retention import delete_run_files, delete_stale_checkpoints, find_best_trial
from stichos.search.state.search_state import SearchState, load_search_state
from stichos.search.state.validation import get_type_adapter
from stichos.trainables.config import MODEL_FILES


class BestModel(NamedTuple):
    run: RunRecord
    """The trial or final training that produced the checkpoint."""
    trial: RunRecord
    """The trial that `run` is, or continues."""
    final: RunRecord | None
    """The latest final training of `trial`."""


class SearchDirectory:
    """Changes stay in memory until `save_changes`, so a rejected config or a report leaves the directory intact."""

    def __init__(self, layout: SearchLayout) -> None:
        self.layout, self.journal = layout, Journal(layout.journal)
        self.state, self.unsaved_records = load_search_state(layout, self.journal)
        self.discarded_runs: list[str] = []
        self._has_format_1_records = bool(self.unsaved_records)

    @property
    def is_finished(self) -> bool:
        return self.state.is_complete and self.layout.summary.exists()

    @property
    def best_trial(self) -> RunRecord | None:
        return find_best_trial(self.journal)

    @property
    def needs_continuation(self) -> bool:
        """Whether the budget was raised after the latest final training started."""
        counts = (final.continuation_index for final in self.journal.list_completed_finals())
        return max(counts, default=math.inf) < self.state.continuation_count

    def get_exported_run(self, kind: str) -> RunRecord | None:
        return self.journal.records.get(self.state.exports.get(kind, ""))

    def find_best_model(self, is_finished: bool) -> BestModel | None:
        """Find the exported language model if `is_finished`, or else the best one so far.

        After an extension, the model's trial may differ from `best_trial`, whose final training can end worse.
        """
        records, finals = self.journal.records, self.journal.list_runs(Stage.FINAL)
        trials = self.journal.list_runs(Stage.TRIAL)
        scored = [trial for trial in trials if trial.best_score is not None and trial.status != RunStatus.FAILED]
        best_trial = self.best_trial if finals else min(scored, key=lambda trial: trial.rank_score, default=None)
        run = (
            self.get_exported_run(MLM_EXPORT) if is_finished else best_trial and select_best_run([best_trial, *finals])
        )
        if not run:
            return None
        trial = list_lineage(records, run)[0]
        own_finals = [final for final in finals if list_lineage(records, final)[0].name == trial.name]
        return BestModel(run, trial, own_finals[-1] if own_finals else None)

    def save_changes(self, config: Config) -> None:
        layout = self.layout
        remove_temporary_files(layout.root)
        delete_run_files(layout, self.discarded_runs, self.discarded_runs)
        for name in self.discarded_runs:
            self.journal.delete_record_file(name)
        if self._has_format_1_records:
            remove_path(layout.root / "scratch")
        for record in self.unsaved_records:
            self.journal.save_record(record)
        self.unsaved_records, self.discarded_runs = [], []
        self.state.directory = str(layout.root)
        self.save_state()
        write_text(layout.config, yaml.safe_dump(config.to_stored_dict(), sort_keys=False, allow_unicode=True))
        self.delete_stale_checkpoints()

    def save_state(self) -> None:
        write_json(
            self.layout.state, get_type_adapter(SearchState).dump_python(self.state, mode="json", warnings=False)
        )

    def delete_stale_checkpoints(self) -> None:
        delete_stale_checkpoints(self.layout, self.journal, self.state)

    def require_checkpoint(self, run: RunRecord) -> Location:
        """Return the directory with the weights of `run`. An exported final training has no other copy."""
        is_in_export = run.stage == Stage.FINAL and self.state.exports.get(MLM_EXPORT) == run.name
        if not has_model_files(checkpoint := self.layout.mlm if is_in_export else self.layout.get_checkpoint(run.name)):
            raise InputError(
                f"{checkpoint} is missing, and the search needs the weights of {run.name} to continue. "
                "Restore it, or choose another name."
            )
        return checkpoint

    def export_model(self, run: RunRecord, kind: str) -> None:
        """Copy the checkpoint of `run` to the directory `kind`, unless it is already there."""
        if self.state.exports.get(kind) != run.name:
            checkpoint, target = self.require_checkpoint(run), self.layout.root / kind
            remove_path(self.layout.summary)  # After an extension, it describes the previous models.
            self.state.exports.pop(TAGGER_EXPORT, None)  # A new language model also invalidates the tagger.
            remove_path(target / MODEL_CARD_FILE)
            copy_files(checkpoint, target, MODEL_FILES)
            self.state.exports[kind] = run.name
            self.save_state()
        self.delete_stale_checkpoints()


def has_model_files(directory: Location) -> bool:
    return set(MODEL_FILES) <= {file.name for file in list_directory(directory)}


def open_search_directory(path: Location, key: str) -> SearchDirectory:
    """Open an existing search for reading. `key` names the argument in the error."""
    if not (layout := SearchLayout(path)).state.is_file():
        raise InputError(f"{key}: {path} is not a search directory. Pass one such as runs/NAME.")
    return SearchDirectory(layout)
