"""The fine-tuning loop. Every launcher calls `run_finetuning`."""

import itertools
import math
import time
from collections.abc import Generator
from dataclasses import replace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.trainables.data.batches import Batch
from stichos.trainables.job import FinetuneJob, Report
from stichos.trainables.models.checkpoint import Checkpoint, TextSettings, save_checkpoint
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.optim.lr_scheduler import compute_learning_rate
from stichos.trainables.runtime.devices import select_device
from stichos.trainables.runtime.snapshot import load_snapshot, seed_dropout
from stichos.trainables.tagging.batches import iterate_epochs, sample_unlabeled_batches
from stichos.trainables.tagging.evaluation import compute_accuracy
from stichos.trainables.tagging.inference import get_punctuation_mask, predict_classes
from stichos.trainables.tagging.module import TaggerTrainingModule
from stichos.trainables.trainer import Trainer, run_trainer

_WARMUP_FRACTION, _MAX_GRAD_NORM = 0.05, 1.0
# Earlier self-training reinforces errors that supervised training would still correct.
_SELF_TRAINING_START_FRACTION = 0.5


def run_finetuning(job: FinetuneJob) -> Generator[Report, None, None]:
    """Yield a report after each epoch. The checkpoint has the epoch with the highest dev accuracy."""
    return run_trainer(lambda: _create_trainer(job))


def _create_trainer(job: FinetuneJob) -> Trainer:
    torch.manual_seed(job.seed)
    checkpoint = Checkpoint.from_directory(job.start_from)
    settings, word_count = checkpoint.text_settings, sum(len(sentence.words) for sentence in job.train)
    config = job.config.resolve_defaults(checkpoint.config.hidden_size, bool(settings.converted_from), word_count)
    settings = replace(settings, label=config.label, reads_context=config.context, label_piece=config.label_piece)
    if settings.language == "la":
        settings = replace(settings, enclitics=EncliticSplitter.from_treebank(sentence.words for sentence in job.train))
    model = TaggerTrainingModule(checkpoint, config, job.train).to(select_device(job.device))
    del checkpoint  # Free the second copy of the weights before the optimizer state is allocated.
    return TaggerTrainer(replace(job, config=config), model, settings)


class TaggerTrainerState(BaseModel):
    """Stored as a snapshot's `position`."""

    epochs: int = 0
    best_epoch: int = 0
    seconds: float = 0.0


class TaggerTrainer(Trainer[FinetuneJob, TaggerTrainerState]):
    def __init__(self, job: FinetuneJob, model: TaggerTrainingModule, text_settings: TextSettings) -> None:
        """`job.config` must have its defaults resolved."""
        config, encoder = job.config, model.tagger.encoder
        assert config.epochs and config.learning_rate and config.optimizer
        self._model, self._text_settings = model, text_settings
        self._epoch_count, self._peak_learning_rate = config.epochs, config.learning_rate
        engine = TrainingEngine(
            model, config.precision, config.weight_decay, _MAX_GRAD_NORM, config.optimizer, muon_module=encoder
        )
        super().__init__(job, engine, TaggerTrainerState(), load_snapshot(job.snapshot))
        self._epochs = itertools.islice(iterate_epochs(job, text_settings), self._state.epochs, None)
        self._start_time = time.monotonic() - self._state.seconds

    def train_until_report(self) -> Report:
        job, state, epoch = self._job, self._state, self._state.epochs
        previous = self.latest_report or Report(0, 0.0, {"best_dev_accuracy": -math.inf})
        batches, start_time = next(self._epochs), time.monotonic()
        losses = self._train_epoch(batches, epoch)
        metrics = {"train_loss": torch.stack(losses).mean().item()}
        epoch_tokens = sum(batch.token_count for batch in batches[: len(losses)])
        metrics["tokens_per_second"] = epoch_tokens / (time.monotonic() - start_time)
        state.epochs += 1
        tokens, progress = previous.tokens + epoch_tokens, self._get_progress(state.epochs)
        # fp16 skips steps that overflow, so the parameters can stay finite while the loss diverges.
        has_finite_parameters = all(parameter.isfinite().all() for parameter in self._model.parameters())
        if not (has_finite_parameters and math.isfinite(metrics["train_loss"])):
            return self._report_divergence(tokens, progress)

        dev_words = [sentence.words for sentence in job.dev]
        predicted = predict_classes(self._model.merge_affix_embeddings(), self._text_settings, dev_words).classes
        accuracy = metrics["dev_accuracy"] = compute_accuracy(job.dev, predicted, job.config.label)
        metrics["dev_words"] = sum(map(len, dev_words))
        if is_best := accuracy > previous.metrics["best_dev_accuracy"]:
            state.best_epoch = epoch
        metrics["best_dev_accuracy"] = max(accuracy, previous.metrics["best_dev_accuracy"])
        is_last = progress == 1 or epoch - state.best_epoch >= (job.config.patience or math.inf)
        report = self._record_evaluation(Report(tokens, 1.0 if is_last else progress, metrics, is_last=is_last))
        state.seconds = time.monotonic() - self._start_time
        self._save_state(is_best)
        return report

    def _get_progress(self, epochs: float) -> float:
        time_fraction = (time.monotonic() - self._start_time) / self._job.time_limit_seconds
        return min(1.0, max(epochs / self._epoch_count, time_fraction))

    def _train_epoch(self, batches: list[Batch], epoch: int) -> list[Tensor]:
        """Return each step's supervised loss. The time limit can end the epoch early."""
        model, engine, losses = self._model.train(), self._engine, []
        seed_dropout(engine.device, self._job.seed, epoch)
        unlabeled_batches = self._sample_unlabeled_batches(epoch, len(batches))
        # All batches use the mean target count, or the words of short sequences would have more weight.
        target_count = sum(len(batch.targets) for batch in batches) / len(batches)
        unlabeled_count = sum(len(batch.targets) for batch in unlabeled_batches) / len(batches)
        for step, batch in enumerate(batches):
            loss_sum = engine.accumulate_gradients(model.compute_loss, batch.loss_inputs, 1 / target_count)
            losses.append(loss_sum / target_count)
            if step < len(unlabeled_batches):
                inputs = unlabeled_batches[step].loss_inputs
                engine.accumulate_gradients(model.compute_consistency_loss, inputs, 1 / unlabeled_count)
            progress = self._get_progress(epoch + (step + 0.5) / len(batches))
            warmup_progress, decay_fraction = progress / _WARMUP_FRACTION, 1 - _WARMUP_FRACTION
            engine.step(compute_learning_rate(self._peak_learning_rate, warmup_progress, progress, decay_fraction))
            if progress == 1:
                break
        return losses

    def _sample_unlabeled_batches(self, epoch: int, step_count: int) -> list[Batch]:
        job, settings = self._job, self._text_settings
        if not job.config.self_training or self._get_progress(epoch) < _SELF_TRAINING_START_FRACTION:
            return []
        assert job.corpus
        word_count = round(job.config.self_training * sum(len(sentence.words) for sentence in job.train))
        has_punctuation = any(get_punctuation_mask(self._model.tagger, settings))
        rng = np.random.default_rng([job.seed, epoch])
        return sample_unlabeled_batches(job.corpus, settings, word_count, has_punctuation, step_count, rng)

    def _save_checkpoint(self) -> None:
        save_checkpoint(self._model.merge_affix_embeddings(), self._text_settings, self._job.checkpoint)
