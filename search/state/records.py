"""The record of one run: a trial, a final training, a tagger, or the search that is their parent."""

import itertools
import math
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import Field

# The taggers of one tagger search share this tag's value.
TAGGER_SEARCH_TAG = "tagger.search"
# The search's link to its saved view in the MLflow UI.
COMPARISON_LINK_TAG = "comparison"
# On a trial that `search.warm_start` imported: the name of the search that trained it.
WARM_START_TAG = "warm_start"
# On a final training: how many times the budget had been raised when it started.
CONTINUATION_TAG = "continuation"


class Stage(StrEnum):
    SEARCH = "search"
    """The parent run. This is also its name."""
    TRIAL = "trial"
    CANDIDATE = "candidate"
    """A tagger from a leading trial's checkpoint, for `search.objective=tagger_accuracy`."""
    FINAL = "final"
    TAGGER = "tagger"

    @property
    def metric(self) -> str:
        """The metric that selects a run's checkpoint, and the stage's best run."""
        return "dev_accuracy" if self.is_tagging else "val_loss"

    @property
    def is_tagging(self) -> bool:
        return self in (Stage.CANDIDATE, Stage.TAGGER)


class RunStatus(StrEnum):
    RUNNING = "running"
    """In progress, or waiting to be resumed."""
    FINISHED = "finished"
    PRUNED = "pruned"
    TIMED_OUT = "out of time"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class StopReason(StrEnum):
    """The reasons that the driver assigns. A training loop reports its own failures."""

    OUT_OF_TIME = "search.minutes ran out"
    PRUNED = "behind the other trials"
    WORKER_CRASHES = "its worker kept dying"


class MetricPoint(NamedTuple):
    time: float
    tokens: int
    progress: float
    metrics: dict[str, float]


@dataclass(frozen=True)
class RunRecord:
    """The content of journal/NAME.json."""

    name: str
    stage: Stage
    params: dict[str, Any]
    tags: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    """The name of the run whose checkpoint initializes this one."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Identifies the run in MLflow, as a tag."""
    status: RunStatus = RunStatus.RUNNING
    reason: str | None = None
    started: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    tokens: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    stage_seconds: float = 0.0
    """The stage's elapsed time at the last report, over all attempts."""
    best_score: Annotated[float | None, Field(alias="best")] = None
    """The checkpoint's value of `stage.metric`."""
    word_loss: float | None = None
    """The checkpoint's loss per word, if the search compares that."""
    predicted_loss: float | None = None
    """A trial's expected `objective` after a final training, in a search within `minutes`."""
    group_losses: dict[str, list[float]] = field(default_factory=dict)
    """The checkpoint's losses on each validation group, by metric."""
    points: tuple[MetricPoint, ...] = ()
    scores: dict[str, Any] | None = None
    """Set after export: a tagger's test scores, or a language model's error analysis."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of each MLflow artifact, by file name."""
    device: str | None = None
    is_model_lost: bool = False
    """The user deleted the run's model, or a warm start did not find it. The run cannot be used."""

    @property
    def is_running(self) -> bool:
        return self.status == RunStatus.RUNNING

    @property
    def continuation_index(self) -> int:
        return int(self.tags.get(CONTINUATION_TAG, 0))

    @property
    def has_finished(self) -> bool:
        return self.status == RunStatus.FINISHED

    @property
    def is_finished_or_failed(self) -> bool:
        return self.status in (RunStatus.FINISHED, RunStatus.FAILED)

    @property
    def has_succeeded(self) -> bool:
        return (
            self.status in (RunStatus.FINISHED, RunStatus.PRUNED, RunStatus.TIMED_OUT) and self.best_score is not None
        )

    @property
    def objective(self) -> float:
        """The value to minimize: the loss, or the negated accuracy. Infinite before the first evaluation."""
        if self.best_score is None:
            return math.inf
        return -self.best_score if self.stage.is_tagging else self.word_loss or self.best_score

    @property
    def rank_score(self) -> float:
        """The value by which trials are ranked."""
        return self.predicted_loss or self.objective

    @property
    def tokens_per_second(self) -> float | None:
        return self.points[-1].metrics.get("tokens_per_second") if self.points else None


Records = Mapping[str, RunRecord]


def select_best_run(records: Iterable[RunRecord]) -> RunRecord:
    """Return the run with the best checkpoint. The first one wins a tie."""
    return min(records, key=lambda record: record.objective)


def list_stage_runs(records: Records, stage: Stage) -> list[RunRecord]:
    """Return the runs of `stage` in numeric order."""
    runs = (record for record in records.values() if record.stage == stage)
    return sorted(runs, key=lambda record: (len(record.name), record.name))


def list_own_trials(trials: Iterable[RunRecord]) -> list[RunRecord]:
    """Leave out the trials that `search.warm_start` imported, which do not count towards `search.trials`."""
    return [trial for trial in trials if WARM_START_TAG not in trial.tags]


def list_lineage(records: Records, run: RunRecord) -> list[RunRecord]:
    """Return the runs that led to the weights of `run`, from its trial to `run` itself."""
    return [*list_lineage(records, records[run.source]), run] if run.source else [run]


def format_run_name(stage: Stage, number: int) -> str:
    if stage == Stage.TRIAL:
        return f"{stage}-{number:03}"
    return stage.value if number == 1 else f"{stage}-{number}"


def list_comparable_taggers(taggers: list[RunRecord], source: str | None, tags: dict[str, str]) -> list[RunRecord]:
    """Return the trailing `taggers` with this `source` and search tag. Earlier ones have no checkpoint left."""

    def is_comparable(tagger: RunRecord) -> bool:
        is_same_search = tagger.tags.get(TAGGER_SEARCH_TAG) == tags.get(TAGGER_SEARCH_TAG)
        return is_same_search and tagger.source == source and not tagger.is_model_lost

    return list(itertools.takewhile(is_comparable, reversed(taggers)))[::-1]


def resolve_display_statuses(records: Records, search: RunRecord) -> dict[str, RunRecord]:
    """If `search` has stopped, give its status to the runs that wait to be resumed."""
    return {
        name: replace(record, status=search.status, updated=search.updated)
        if record.is_running and not search.is_running
        else record
        for name, record in {**records, search.name: search}.items()
    }


def describe_devices(records: Records) -> str | None:
    """List the devices that the runs trained on. None if no run recorded one."""
    devices = {record.device for record in records.values() if record.device and record.stage != Stage.SEARCH}
    return ", ".join(sorted(devices)) or None
