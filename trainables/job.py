"""The inputs and outputs of training and evaluation. The TypedDicts are stored as JSON. Does not import torch."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypedDict

from stichos.data_prep.config import Label
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.storage.paths import Location
from stichos.trainables.config import Budget, PretrainConfig, TaggerConfig


class Failure(StrEnum):
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class PretrainJob:
    config: PretrainConfig
    data: PreparedData
    budget: Budget
    checkpoint: Location | None
    """The output directory for the best weights."""
    validation_length: int
    seed: int = 0
    device: str = "auto"
    evaluations: int = 8
    """The number of evaluations, evenly spaced over `budget`."""
    rungs: tuple[int, ...] | None = None
    """The 1-based numbers of the mandatory evaluations, or None for all. Others are skipped if they are expensive."""
    has_optional_evaluations: bool = True
    """If False, only `rungs` and the end are evaluated."""
    is_validation_sampled: bool = False
    """Validate on about a quarter of the usual tokens. Such a loss is comparable only with others like it."""
    has_word_loss: bool = False
    """Also measure the loss per word at each evaluation that is the best so far."""
    start_from: Location | None = None
    """The checkpoint with the initial weights."""
    is_final: bool = False
    """No run continues from this one, so its learning rate may decay."""
    continuation_index: int = 0
    """The number of final trainings before this one. Each gets another data order."""
    author_share: float = 0.0
    """The final fraction of `budget`, which trains on the author shard if `data` has one."""
    deadline: float = math.inf
    """Evaluate and stop at this `time.time()`. It does not affect the learning-rate schedule."""
    snapshot: Location | None = None
    """The file for the training state. If it exists, the run repeats its latest report and resumes."""


@dataclass(frozen=True)
class FinetuneJob:
    config: TaggerConfig
    train: list[TaggedSentence]
    dev: list[TaggedSentence]
    start_from: Location
    checkpoint: Location
    seed: int = 0
    device: str = "auto"
    snapshot: Location | None = None
    corpus: PreparedData | None = None
    """The unlabeled text for `config.self_training`, encoded with the model's tokenizer."""
    time_limit_seconds: float = math.inf
    """If the epochs would take longer, the learning-rate schedule follows the clock and training ends early."""


@dataclass(frozen=True)
class Report:
    """The result of one evaluation. The best checkpoint is saved before the report is yielded."""

    tokens: int
    progress: float
    """The consumed fraction of the budget."""
    metrics: dict[str, float] = field(default_factory=dict)
    failure: str | None = None
    """A `Failure`, or a launcher's reason for ending the run."""
    is_last: bool = False
    device: str | None = None
    group_losses: dict[str, list[float]] = field(default_factory=dict)
    """If this evaluation is the best so far: `val_loss` and any `word_loss` on each validation group."""

    def to_failure(self, failure: str) -> "Report":
        """Return the last report of a run that failed at this progress."""
        return Report(self.tokens, self.progress, failure=failure, is_last=True, device=self.device)


class MlmErrorAnalysis(TypedDict):
    word_loss: float
    word_group_losses: list[float]
    unigram_loss: float
    train_tokens: int
    gaps: int
    accuracy: float
    favourites: list[dict[str, Any]]
    samples: list[dict[str, Any]]


class ClassificationScores(TypedDict):
    label: Label
    accuracy: float
    upos_accuracy: float
    words: int
    by_tag: dict[str, dict[str, float]]


class TaggerErrorAnalysis(TypedDict):
    by_familiarity: dict[str, dict[str, float]]
    confusion: dict[str, dict[str, int]]
    samples: list[list[list[str]]]


class TaggerScores(ClassificationScores, TaggerErrorAnalysis):
    raw_accuracy: float
    baseline_accuracy: float
    dev_raw_accuracy: float
    dev_baseline_accuracy: float
    pretraining_overlap: dict[str, Any] | None
    example: list[list[str]]
