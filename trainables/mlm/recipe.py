"""Builds a pretraining job's data phases and objective."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stichos.trainables.config import SAMPLED_VALIDATION_TOKENS
from stichos.trainables.data.batches import Batch, load_validation_batch
from stichos.trainables.job import PretrainJob

# Limits overfitting on a small author corpus.
_MAX_AUTHOR_EPOCHS = 8

BatchTransform = Callable[[Batch], Batch]


@dataclass(frozen=True)
class DataPhase:
    """A shard to train on. A later phase starts once the remaining budget is within both of its limits."""

    shard_path: Path
    transform: BatchTransform = lambda batch: batch
    max_budget_fraction: float = 1.0
    max_tokens: float = math.inf

    def is_due(self, progress: float, trained_tokens: int) -> bool:
        if not progress:
            return False
        return 1 - progress <= min(self.max_budget_fraction, self.max_tokens / (trained_tokens / progress))


@dataclass(frozen=True)
class Objective:
    validation_batch: Batch
    transform: BatchTransform = lambda batch: batch
    """Applied to each training batch, after the phase's transform."""
    extra_metric_batches: dict[str, Batch] = field(default_factory=dict)
    """The loss on each of these is reported under its key."""
    uses_sampled_softmax: bool = False


def build_data_phases(job: PretrainJob) -> list[DataPhase]:
    phases = [DataPhase(job.data.train_path)]
    if author_tokens := job.data.manifest.author_tokens:
        # The author phase trains for infilling, where every target is a mask token.
        max_tokens = _MAX_AUTHOR_EPOCHS * author_tokens
        phases.append(DataPhase(job.data.author_path, Batch.mask_all_targets, job.author_share, max_tokens))
    return phases


def build_objective(job: PretrainJob) -> Objective:
    batch = load_validation_batch(job.data, job.validation_length)
    if job.is_validation_sampled:
        batch = batch[:: max(1, batch.token_count // SAMPLED_VALIDATION_TOKENS)]
    masked_batch = batch.mask_all_targets()
    val_batch = masked_batch if job.data.manifest.author_tokens else batch
    if job.config.objective == "roberta":
        return Objective(val_batch, uses_sampled_softmax=job.config.sampled_softmax)
    # No sampled softmax: the thesis's targets include special tokens and padding, which have no corpus frequency.
    all_positions = masked_batch.label_all_positions(job.validation_length)
    metric_batches = {"thesis_loss_masked": masked_batch, "thesis_loss_all": all_positions}
    length = job.config.max_length
    return Objective(val_batch, lambda batch: batch.mask_all_targets().label_all_positions(length), metric_batches)
