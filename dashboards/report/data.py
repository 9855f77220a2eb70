"""The input of the report. `stichos.search.results.report` loads it from a search directory."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple


class Outcome(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    PRUNED = "pruned"
    """Stopped by the scheduler because of its loss."""
    OUT_OF_TIME = "out of time"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Evaluation(NamedTuple):
    tokens: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Run:
    name: str
    outcome: Outcome
    params: dict[str, Any]
    reason: str | None = None
    loss: float | None = None
    """The minimum over all evaluations."""
    tokens: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    stage_seconds: float = 0.0
    """The time from the start of its stage to its last report."""
    worker_count: int = 1
    curve: list[Evaluation] = field(default_factory=list)
    parameter_count: int | None = None
    word_loss: float | None = None
    predicted_loss: float | None = None
    """The loss that a final training of this trial would reach. It is per word if `word_loss` is set."""
    score_margin: float | None = None
    """The half-width of the 95% interval of `word_loss`, or else of `loss`."""
    dev_accuracy: float | None = None
    """Of the candidate tagger from this trial."""

    @property
    def score(self) -> float | None:
        """The loss by which trials are ranked."""
        return self.predicted_loss or self.word_loss or self.loss

    @property
    def worker_seconds(self) -> float:
        return self.seconds * self.worker_count

    @property
    def has_failed(self) -> bool:
        return self.outcome == Outcome.FAILED

    @property
    def is_scored(self) -> bool:
        return self.loss is not None and not self.has_failed

    @property
    def is_conclusive(self) -> bool:
        """Whether `params` determined the outcome, and not a time limit or an interruption."""
        return self.outcome in (Outcome.FINISHED, Outcome.PRUNED, Outcome.FAILED)


class Setting(NamedTuple):
    """A dimension of the search space."""

    name: str
    label: str
    is_logarithmic: bool = False


class RangeSuggestion(NamedTuple):
    setting: str
    label: str
    value: float
    side: str
    next_range: str
    """In the syntax of a command-line override."""


class TrainingDiagnostics(NamedTuple):
    tokens: int
    """Summed over the final training and those that it continues."""
    epochs: float
    is_overfitted: bool
    doubled_time_loss_reduction: float | None
    """The predicted decrease of the loss. None if the scaling law does not apply."""


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class ReportData:
    name: str
    outcome: Outcome
    updated: float
    language: str
    settings: list[Setting]
    trials: list[Run]
    best_trial: Run | None = None
    final: Run | None = None
    """The final training of `best_trial`."""
    later_runs: list[Run] = field(default_factory=list)
    """All final trainings and taggers."""
    loss: float | None = None
    """The loss of the best model so far."""
    loss_interval: list[float] | None = None
    word_loss: float | None = None
    word_loss_interval: list[float] | None = None
    tied_trials: list[str] = field(default_factory=list)
    diagnostics: TrainingDiagnostics | None = None
    unigram_loss: float | None = None
    has_learned: bool | None = None
    range_suggestions: list[RangeSuggestion] = field(default_factory=list)
    mlm_analysis: dict[str, Any] | None = None
    has_treebank: bool = False
    tagger_scores: dict[str, Any] | None = None
    corpus_tables: list[Table] = field(default_factory=list)
    comparison_link: str | None = None
    is_link_local: bool = False
    device: str | None = None

    @cached_property
    def scored_trials(self) -> list[Run]:
        """Sorted by score, best first."""
        return sorted((trial for trial in self.trials if trial.is_scored), key=lambda trial: trial.score or 0)

    @property
    def score_name(self) -> str:
        name = "loss per word" if any(trial.word_loss for trial in self.trials) else "loss"
        return f"predicted {name}" if any(trial.predicted_loss for trial in self.trials) else name


def is_numeric(values: list[object]) -> bool:
    return all(type(value) in (int, float) for value in values)
