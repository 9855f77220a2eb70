"""The pretraining loop. Every launcher calls `run_pretraining`."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from stichos.data_prep.storage.paths import read_json
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import load_tokenizer
from stichos.trainables.config import SNAPSHOT_INTERVAL_SECONDS, Precision, get_source_model_type
from stichos.trainables.data.batches import Batch, MaskedDataset, prefetch_batches
from stichos.trainables.data.token_statistics import compute_token_statistics, compute_unigram_probs
from stichos.trainables.job import PretrainJob, Report
from stichos.trainables.mlm.loss import CandidateSampler, MaskedLmLoss
from stichos.trainables.mlm.recipe import DataPhase, Objective, build_data_phases, build_objective
from stichos.trainables.mlm.validation import compute_token_loss, compute_word_loss
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.checkpoint import Checkpoint, TextSettings, save_checkpoint
from stichos.trainables.models.compilation import compile_layers, should_compile
from stichos.trainables.models.initialization import init_neighbour_weights, init_normal_weights
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.optim.lr_scheduler import PlateauState, PretrainScheduler
from stichos.trainables.runtime.devices import is_out_of_memory, select_device, select_precision
from stichos.trainables.runtime.distributed import DistributedContext
from stichos.trainables.runtime.snapshot import Snapshot, load_snapshot, seed_dropout
from stichos.trainables.trainer import Trainer, run_trainer

_PRECISIONS_BY_PRIORITY: tuple[Precision, ...] = ("fp16", "fp32", "bf16")
_VALIDATION_BATCH_SIZE = 64
# Evaluating a token costs a third of training on it, so this limits optional evaluations to 1/15 of the time.
_MIN_TRAINED_PER_VALIDATED_TOKEN = 5
# Throughput is measured between these steps. Earlier steps also load kernels and fill caches.
_TIMING_STEPS = (16, 48)
# An optional save waits for this multiple of the previous save's duration.
_MIN_TRAINING_PER_SAVE_SECOND = 10


def run_pretraining(job: PretrainJob, distributed: DistributedContext | None = None) -> Generator[Report, None, None]:
    """Yield a report at each evaluation. Divergence or running out of memory ends the run with a failure report."""
    context = distributed or DistributedContext()
    return run_trainer(lambda: _create_trainer(job, context), context.world_size)


def _create_trainer(job: PretrainJob, distributed: DistributedContext) -> Trainer:
    config, manifest, device = job.config.resolve_defaults(), job.data.manifest, select_device(job.device)
    snapshot = distributed.broadcast_object(load_snapshot(job.snapshot) if distributed.rank == 0 else None)
    torch.manual_seed(job.seed)
    model = MaskedLanguageModel(ModelConfig.from_dict(config.model_dump() | {"vocab_size": manifest.vocab_size}))
    if not snapshot:
        _init_weights(model, job)
    tokenizer = load_tokenizer(job.data.tokenizer_path)
    source_type = get_source_model_type(read_json(job.start_from / "config.json")) if job.start_from else None
    settings = TextSettings(tokenizer, manifest.language, config.max_length, converted_from=source_type)
    if config.affixes:
        model.affixes = AffixEmbedding.from_vocabulary(tokenizer, config.hidden_size)
    distributed.broadcast_parameters(model.to(device))
    # The dtype and scale of all-reduced tensors depend on the precision, so all workers use the least capable one's.
    local_precision = select_precision(config.precision, device)
    precision = next(name for name in _PRECISIONS_BY_PRIORITY if distributed.all_reduce_scalar(name == local_precision))
    engine = TrainingEngine(model, precision, config.weight_decay, config.max_grad_norm, config.optimizer, distributed)
    return MlmTrainer(job, model, settings, engine, build_data_phases(job), build_objective(job), snapshot)


def _init_weights(model: MaskedLanguageModel, job: PretrainJob) -> None:
    if job.start_from:
        Checkpoint.from_directory(job.start_from).load_weights(model)
        return
    init_normal_weights(model)
    if job.config.init == "neighbour":
        init_neighbour_weights(model, compute_token_statistics(job.data.train_path, model.encoder.config.vocab_size))


class MlmTrainerState(BaseModel):
    """Stored as a snapshot's `position`, by alias."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    best_loss: float = math.inf
    best_word_loss: float | None = None
    """The word loss at the evaluation of `best_loss`."""
    is_compiled: bool = False
    timing_start: tuple[float, float] = Field((0.0, 0.0), alias="when_warm")
    """`seconds` and `progress` at the first of `_TIMING_STEPS`."""
    reported_steps: int = 0
    reported_tokens: int = 0
    phase_index: int = 0
    phase_first_step: int = Field(0, alias="authors_first_step")
    schedule: PlateauState | None = None
    unreported_loss: float = 0.0
    """The sum of the step losses since the last report, over all workers."""


class MlmTrainer(Trainer[PretrainJob, MlmTrainerState]):
    def __init__(
        self,
        job: PretrainJob,
        model: MaskedLanguageModel,
        text_settings: TextSettings,
        engine: TrainingEngine,
        phases: list[DataPhase],
        objective: Objective,
        snapshot: Snapshot | None,
    ) -> None:
        self._model, self._text_settings, self._phases, self._objective = model, text_settings, phases, objective
        super().__init__(job, engine, MlmTrainerState.model_validate({}), snapshot)
        config, state = job.config, self._state
        self._distributed, self._loss = engine.distributed, MaskedLmLoss(model, engine)
        self._scheduler = PretrainScheduler(config, job.is_final, state.schedule)
        self._unreported_loss: Tensor | float = state.unreported_loss / self._distributed.world_size
        self._micro_batch_size = config.micro_batch_size or max(config.batch_size, _VALIDATION_BATCH_SIZE)
        if config.compile or (state.is_compiled and should_compile(math.inf, engine.device)):
            compile_layers(model)
        self._load_phase()

        self._token_limit = job.budget.get_token_limit(len(Shard.from_file(phases[0].shard_path).tokens))
        self._time_limit_seconds = (job.budget.minutes or math.inf) * 60
        self._resumed_at_seconds = self._saved_at_seconds = state.seconds
        self._deadline_seconds = state.seconds + self._distributed.broadcast_scalar(job.deadline - time.time())
        self._start_time, self._save_duration_seconds = time.monotonic(), 0.0

    def train_until_report(self) -> Report:
        state, first_token, start_time = self._state, self._state.tokens, time.monotonic()
        while True:
            previous_progress = state.progress
            self._advance_phase_if_due()
            learning_rate = self._scheduler.get_learning_rate(state.steps, state.progress)
            self._train_step(next(self._batches), learning_rate)
            self._update_progress()
            if state.steps in _TIMING_STEPS and self._job.config.compile is None:
                self._compile_model_if_amortized()
            is_last = state.progress == 1 or state.seconds >= self._deadline_seconds
            if is_last or self._is_evaluation_due(previous_progress):
                break
            if state.seconds - self._saved_at_seconds >= SNAPSHOT_INTERVAL_SECONDS and self._is_save_amortized():
                self._save_state(is_best=False)

        loss_sum = self._distributed.all_reduce_scalar(float(self._unreported_loss))
        end_time = time.monotonic()  # Read after float(), which synchronizes with the GPU.
        metrics = {
            "train_loss": loss_sum / (state.steps - state.reported_steps),
            "tokens_per_second": (state.tokens - first_token) / (end_time - start_time),
            "learning_rate": learning_rate,
        }
        validation_metrics, group_losses = self._validate_model()
        metrics |= validation_metrics
        if not all(map(math.isfinite, metrics.values())):
            return self._report_divergence(state.tokens, state.progress)
        is_best = metrics["val_loss"] < state.best_loss
        state.best_loss = metrics["best_val_loss"] = min(state.best_loss, metrics["val_loss"])
        if self._job.has_word_loss:
            state.best_word_loss = metrics["best_word_loss"] = metrics.get("word_loss", state.best_word_loss or 0.0)
        state.reported_steps, state.reported_tokens, self._unreported_loss = state.steps, state.tokens, 0.0
        report = Report(state.tokens, state.progress, metrics, None, is_last, group_losses=group_losses)
        report = self._record_evaluation(report)
        self._save_state(is_best)
        return replace(report, metrics=metrics | {"evaluation_seconds": time.monotonic() - end_time})

    def _load_phase(self) -> None:
        job, config, state = self._job, self._job.config, self._state
        phase, vocab_size = self._phases[state.phase_index], self._model.encoder.config.vocab_size
        # The final training must not repeat the batches of the trial that it continues.
        seed = job.seed, (job.is_final and job.start_from is not None) + job.continuation_index
        dataset = MaskedDataset(Shard.from_file(phase.shard_path), config.max_length, vocab_size)
        first_step = state.steps - state.phase_first_step
        batches = dataset.iterate_batches(config.batch_size, config.mask_prob, seed, first_step)
        batches = map(self._objective.transform, map(phase.transform, batches))
        self._batches = prefetch_batches(batches) if self._engine.device.type == "cuda" else batches
        self._sampler = None
        if self._objective.uses_sampled_softmax:
            target_count = config.batch_size * config.max_length * config.mask_prob
            self._sampler = CandidateSampler(compute_unigram_probs(phase.shard_path, vocab_size), target_count)

    def _advance_phase_if_due(self) -> None:
        state, next_index = self._state, self._state.phase_index + 1
        if next_index < len(self._phases) and self._phases[next_index].is_due(state.progress, state.tokens):
            state.phase_index, state.phase_first_step = next_index, state.steps
            self._load_phase()

    def _train_step(self, batch: Batch, learning_rate: float) -> None:
        state, targets = self._state, batch.targets
        seed_dropout(self._engine.device, self._job.seed, self._distributed.rank, state.steps)
        rng = np.random.default_rng([self._job.seed, state.steps])
        candidates = self._sampler.sample_candidates(targets, rng) if self._sampler else None
        loss_fn = partial(self._loss.accumulate_gradients, weight=1 / len(targets), candidates=candidates)
        local_loss = self._sum_micro_batches(batch, loss_fn) / len(targets)
        self._engine.step(learning_rate)
        if self._scheduler.is_plateau_check_due(state.steps):
            self._scheduler.step(self._distributed.all_reduce_scalar(float(local_loss)))
        self._unreported_loss += local_loss
        state.steps += 1
        state.tokens += batch.token_count

    def _sum_micro_batches(self, batch: Batch, loss_fn: Callable[[Batch], Tensor]) -> Tensor | float:
        """Sum `loss_fn` over this worker's sequences. Running out of memory halves the micro-batch size for the run."""
        local_batch = batch[self._distributed.rank :: self._distributed.world_size]
        while True:
            try:
                return sum(map(loss_fn, local_batch.split_by_length(self._micro_batch_size)))
            except (RuntimeError, MemoryError) as error:
                failed_size = min(len(local_batch), self._micro_batch_size)
                if failed_size == 1 or not is_out_of_memory(error):
                    raise
                self._micro_batch_size = math.ceil(failed_size / 2)
                self._engine.zero_grad()
                self._engine.graphs.clear_graphs()

    def _update_progress(self) -> None:
        state = self._state
        if state.steps in _TIMING_STEPS and self._engine.device.type == "cuda":
            torch.cuda.synchronize()
        elapsed_seconds = self._distributed.sync_clock(time.monotonic() - self._start_time, state.steps)
        state.seconds = self._resumed_at_seconds + elapsed_seconds
        state.progress = min(1.0, max(state.tokens / self._token_limit, state.seconds / self._time_limit_seconds))

    def _compile_model_if_amortized(self) -> None:
        state = self._state
        if state.steps == _TIMING_STEPS[0]:
            state.timing_start = state.seconds, state.progress
            return
        start_seconds, start_progress = state.timing_start
        estimated_seconds = (state.seconds - start_seconds) / (state.progress - start_progress)
        if should_compile(min(estimated_seconds, self._deadline_seconds), self._engine.device):
            compile_layers(self._model)
            self._engine.graphs.clear_graphs()
            state.is_compiled = True

    def _is_evaluation_due(self, previous_progress: float) -> bool:
        state, count, rungs = self._state, self._job.evaluations, self._job.rungs
        reached = range(math.floor(previous_progress * count) + 1, math.floor(state.progress * count) + 1)
        if not reached:
            return False
        if rungs and any(rung in reached for rung in rungs):
            return True
        if not self._job.has_optional_evaluations:
            return False
        min_tokens = _MIN_TRAINED_PER_VALIDATED_TOKEN * self._objective.validation_batch.token_count
        if rungs is not None and state.tokens - state.reported_tokens < min_tokens:
            return False
        # Without a time limit, the schedule must not depend on the clock, so that the run is reproducible.
        return math.isinf(min(self._time_limit_seconds, self._deadline_seconds)) or self._is_save_amortized()

    def _validate_model(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        """Return the validation metrics and, if the loss is the best so far, the losses by validation group."""
        job, objective, compute_loss = self._job, self._objective, self._loss.make_loss_function()

        def sum_losses(batch: Batch) -> float:
            return self._distributed.all_reduce_scalar(float(self._sum_micro_batches(batch, compute_loss)))

        self._model.eval()
        # Evaluation is too short to amortize a compilation. An uncompiled run must not import the compiler.
        with (
            torch.compiler.set_stance("force_eager") if job.config.compile or self._state.is_compiled else nullcontext()
        ):
            metrics, group_losses = {}, {}
            metrics["val_loss"], group_losses["val_loss"] = compute_token_loss(objective.validation_batch, sum_losses)
            for name, batch in objective.extra_metric_batches.items():
                metrics[name] = sum_losses(batch) / len(batch.targets)
            if (is_best := metrics["val_loss"] < self._state.best_loss) and job.has_word_loss:
                word_losses = compute_word_loss(job.data, job.validation_length, sum_losses)
                metrics["word_loss"], group_losses["word_loss"] = word_losses
        self._model.train()
        return metrics, group_losses if is_best else {}

    def _is_save_amortized(self) -> bool:
        training_seconds = self._state.seconds - self._saved_at_seconds
        return training_seconds >= _MIN_TRAINING_PER_SAVE_SECOND * self._save_duration_seconds

    def _save_state(self, is_best: bool) -> None:
        """The duration of a save counts against the deadline, but not against the budget."""
        self._saved_at_seconds, start_time = self._state.seconds, time.monotonic()
        self._state.schedule = self._scheduler.state
        self._state.unreported_loss = self._distributed.all_reduce_scalar(float(self._unreported_loss))
        super()._save_state(is_best)
        # The other workers block here on gloo, so a slow write cannot trigger NCCL's watchdog.
        self._save_duration_seconds = self._distributed.broadcast_scalar(time.monotonic() - start_time)
        self._start_time += self._save_duration_seconds
        self._deadline_seconds -= self._save_duration_seconds

    def _save_checkpoint(self) -> None:
        if self._job.checkpoint:
            save_checkpoint(self._model, self._text_settings, self._job.checkpoint)
