"""Stores one file per run record. A search resumes from the journal, and MLflow receives a copy of it."""

from collections.abc import Callable
from typing import Any

from stichos.data_prep.errors import DamagedFileError
from stichos.data_prep.storage.paths import Location, list_directory, read_json, remove_path, write_json
from stichos.migrations import migrate_run_record
from stichos.search.state.records import RunRecord, Stage, list_stage_runs
from stichos.search.state.validation import get_type_adapter, validate_stored_content

_REMEDY = "Restore it from a backup, or start the search again under another name"


class Journal:
    def __init__(self, directory: Location) -> None:
        self.directory = directory
        self.records: dict[str, RunRecord] = {}
        self.on_change: Callable[[RunRecord], None] = lambda record: None

    def load_records(self) -> None:
        for file in list_directory(self.directory):
            if file.name.endswith(".json") and not file.name.startswith("."):
                try:
                    content = read_json(file, _REMEDY)
                except DamagedFileError:  # In a bucket, a running search can replace the file between two requests.
                    content = read_json(file, _REMEDY)
                self.parse_record(content, file)

    def parse_record(self, content: Any, file: Location) -> RunRecord:
        """Add the record in `content` without writing it. `file` names its origin in errors."""
        content = migrate_run_record(content) if isinstance(content, dict) else content
        record = validate_stored_content(RunRecord, content, file, _REMEDY)
        self.records[record.name] = record
        return record

    def save_record(self, record: RunRecord) -> RunRecord:
        content = get_type_adapter(RunRecord).dump_python(record, by_alias=True, warnings=False)
        write_json(self.directory / f"{record.name}.json", content)
        self.records[record.name] = record
        self.on_change(record)
        return record

    def delete_record_file(self, name: str) -> None:
        remove_path(self.directory / f"{name}.json")

    def list_runs(self, stage: Stage) -> list[RunRecord]:
        return list_stage_runs(self.records, stage)

    def get_stage_seconds(self, stage: Stage) -> float:
        return max((record.stage_seconds for record in self.list_runs(stage)), default=0.0)

    def list_completed_finals(self) -> list[RunRecord]:
        return [run for run in self.list_runs(Stage.FINAL) if run.is_finished_or_failed and not run.is_model_lost]
