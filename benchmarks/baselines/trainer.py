"""The pretraining baseline: transformers' `Trainer` with `RobertaForMaskedLM`, run on a `PretrainJob`.

It uses the job's tokenizer and Stichos's masked batches, which are cheaper than its own data collator.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, RobertaConfig, RobertaForMaskedLM, Trainer, TrainerCallback, TrainingArguments

from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import PAD_ID
from stichos.trainables.data.batches import Batch, MaskedDataset, load_validation_batch
from stichos.trainables.job import PretrainJob
from stichos.trainables.models.roberta import ModelConfig
from stichos.trainables.runtime.devices import select_device, select_precision

# The baseline starts on the unigram plateau, so it keeps the peak learning rate for longer than Stichos does.
DECAY_FRACTION = 0.5
_VALIDATION_BATCH_SIZE = 64


def build_model_inputs(batch: Batch, use_attention_mask: bool = True) -> dict[str, Tensor]:
    inputs = {"input_ids": torch.from_numpy(batch.input_ids), "labels": torch.from_numpy(batch.labels)}
    if use_attention_mask:
        inputs["attention_mask"] = inputs["input_ids"] != PAD_ID
    return inputs


@torch.no_grad()
def compute_validation_loss(model: Any, job: PretrainJob) -> float:
    """Evaluate a transformers `model` on the fixed validation masks. The baseline and Stichos's export both use it."""
    total_loss = target_count = 0
    model.eval()
    for batch in load_validation_batch(job.data, job.validation_length).split_by_length(_VALIDATION_BATCH_SIZE):
        inputs = {name: tensor.to(model.device) for name, tensor in build_model_inputs(batch).items()}
        total_loss += model(**inputs).loss.item() * len(batch.targets)
        target_count += len(batch.targets)
    return total_loss / target_count


class BudgetCallback(TrainerCallback):
    """Applies `job.budget` and `job.evaluations` to a `Trainer`, which only counts steps."""

    def __init__(self, job: PretrainJob) -> None:
        self._job = job
        self._token_limit = job.budget.get_token_limit(job.data.manifest.train_tokens)
        self.reset_progress()

    def reset_progress(self) -> None:
        self.token_count = self.evaluation_count = 0
        self._start_time = time.monotonic()

    @property
    def progress(self) -> float:
        minutes = (time.monotonic() - self._start_time) / 60
        return min(1.0, max(self.token_count / self._token_limit, minutes / (self._job.budget.minutes or math.inf)))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        due_count = math.floor(self.progress * self._job.evaluations)
        control.should_evaluate = due_count > self.evaluation_count
        control.should_training_stop = due_count == self._job.evaluations
        self.evaluation_count = due_count


class BaselineTrainer(Trainer):
    def __init__(
        self, job: PretrainJob, attention: str = "sdpa", torch_compile: bool = False, use_attention_mask: bool = True
    ) -> None:
        """Disable `use_attention_mask` for unpadded batches: with a mask, a compiled model uses slower attention."""
        self.job, self.budget = job, BudgetCallback(job)
        self._attention, self._use_attention_mask = attention, use_attention_mask
        config, device = job.config, select_device(job.device)
        precision = select_precision(config.precision, device)
        arguments = TrainingArguments(
            output_dir=str(job.checkpoint),
            use_cpu=device.type == "cpu",
            bf16=precision == "bf16",
            fp16=precision == "fp16",
            optim="adamw_torch_fused",
            torch_compile=torch_compile,
            per_device_train_batch_size=config.batch_size,
            learning_rate=config.learning_rate,
            weight_decay=config.weight_decay,
            adam_beta2=0.98,
            adam_epsilon=1e-6,
            seed=job.seed,
            # `BudgetCallback` triggers the evaluations and stops the training.
            max_steps=2**31,
            eval_strategy="steps",
            eval_steps=2**31,
            save_strategy="no",
            logging_strategy="no",
            logging_nan_inf_filter=False,
            report_to="none",
            disable_tqdm=True,
        )
        super().__init__(model_init=self._create_model, args=arguments, eval_dataset=[], callbacks=[self.budget])
        self.remove_callback(PrinterCallback)

    @property
    def validation_losses(self) -> list[float]:
        return [entry["eval_loss"] for entry in self.state.log_history if "eval_loss" in entry]

    def _create_model(self, trial_params: dict[str, Any] | None) -> RobertaForMaskedLM:
        settings = self.job.config.model_copy(update=trial_params).resolve_defaults().model_dump()
        model_config = ModelConfig.from_dict(settings | {"vocab_size": self.job.data.manifest.vocab_size})
        model = RobertaForMaskedLM(RobertaConfig(**asdict(model_config), type_vocab_size=1))
        model.set_attn_implementation(self._attention)
        return model

    def get_train_dataloader(self) -> Any:
        self.budget.reset_progress()
        return self._iterate_inputs()

    def _iterate_inputs(self) -> Iterator[dict[str, Tensor]]:
        config, data, batch_size = self.job.config, self.job.data, self.args.per_device_train_batch_size
        dataset = MaskedDataset(Shard.from_file(data.train_path), config.max_length, data.manifest.vocab_size)
        for batch in dataset.iterate_batches(batch_size, config.mask_prob, (self.job.seed, 0)):
            self.budget.token_count += batch.token_count
            yield build_model_inputs(batch, self._use_attention_mask)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        def compute_rate_factor(step: int) -> float:
            warmup_progress = (step + 1) / (self.job.config.warmup_steps + 1)
            return min(1.0, warmup_progress, (1 - self.budget.progress) / DECAY_FRACTION)

        optimizer = optimizer or self.optimizer
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
        self._created_lr_scheduler = True
        return self.lr_scheduler

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Average the loss over masked tokens. `Trainer.evaluate` would average it over sequences."""
        metrics = {"eval_loss": compute_validation_loss(self.model, self.job), "rung": self.budget.evaluation_count}
        self.log(metrics | {"tokens": self.budget.token_count})
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics
