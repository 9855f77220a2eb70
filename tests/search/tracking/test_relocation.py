import shutil

import pytest
from mlflow import MlflowClient

from stichos.search.state.records import RunRecord, Stage
from stichos.search.state.tracking_uri import get_default_uri
from stichos.search.tracking.exporter import MlflowExporter
from stichos.search.tracking.relocation import relocate_default_store
from stichos.search.tracking.store import MlflowStore
from tests.support.data import read_files


def log_note(output, text, uri=None):
    exporter = MlflowExporter(MlflowStore(output, uri), text)
    exporter.export_records(record := RunRecord("search", Stage.SEARCH, {}, {"search": text}, files={"note.txt": text}))
    return exporter.get_run_id(record)


def list_artifacts(uri, run_id):
    return [artifact.path for artifact in MlflowClient(uri).list_artifacts(run_id)]


@pytest.fixture(scope="module")
def original_store(tmp_path_factory, copy_empty_store):
    output = copy_empty_store(tmp_path_factory.mktemp("original") / "first 100% runs").parent
    return output, log_note(output, "first")


def test_copied_store_writes_to_itself_and_recovers_artifacts(original_store, tmp_path):
    original, run_id = original_store
    original_files, copy = read_files(original), shutil.copytree(original, tmp_path / "ἄλλα")
    shutil.rmtree(copy / "mlartifacts" / run_id)
    second_id = log_note(copy, "second")
    assert read_files(original) == original_files
    assert sorted(path.name for path in (copy / "mlartifacts").iterdir()) == sorted([run_id, second_id])

    relocate_default_store(moved := copy.rename(tmp_path / "moved"))
    uri = get_default_uri(moved)
    assert list_artifacts(uri, run_id) == list_artifacts(uri, second_id) == ["note.txt"]


def test_shared_database_relocates_only_to_output_with_its_artifacts(original_store, tmp_path):
    original, run_id = original_store
    relocate_default_store(first := shutil.copytree(original, tmp_path / "first"))
    uri = f"sqlite:///{(first / 'mlflow.db').rename(tmp_path / 'shared.db')}"
    log_note(tmp_path / "second", "second", uri)
    assert not (tmp_path / "second").exists()
    log_note(first.rename(tmp_path / "moved"), "third", uri)
    assert not first.exists() and list_artifacts(uri, run_id) == ["note.txt"]
