"""Builds search directories without training."""

from stichos.data_prep.dataset.inputs import DataInputs
from stichos.search.layout import SearchLayout
from stichos.search.state.reconciliation import reconcile_config
from stichos.search.state.records import RunRecord, RunStatus, Stage
from stichos.search.state.search_directory import SearchDirectory
from stichos.trainables.config import MODEL_FILES
from tests.support.data import write_file
from tests.support.processes import ROOT

# Each state-VERSION.json was written by that release.
STATE_FIXTURES = ROOT / "tests" / "search" / "state" / "fixtures"


def open_search(config):
    directory = SearchDirectory(SearchLayout(config.output / config.name))
    return directory, reconcile_config(directory, config, DataInputs.from_config(config.data))[0]


def write_model_files(directory, content=""):
    for name in MODEL_FILES:
        write_file(directory / name, content)


def make_trial(number, status, loss):
    tokens = 100 if loss else 0
    return RunRecord(f"trial-{number:03}", Stage.TRIAL, {}, status=RunStatus(status), best_score=loss, tokens=tokens)


def make_finished_run(stage, name=None, score=1, **fields):
    return RunRecord(name or stage.value, stage, {}, status=RunStatus.FINISHED, best_score=score, **fields)
