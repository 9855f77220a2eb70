"""Check half precision on a GPU against fp32, then compare throughput with the baseline.

Needs no Ray, MLflow or corpus, and runs on Python 3.12 with torch 2.11.
"""

import copy
import json
import os
import sys
from itertools import islice

import torch

from benchmarks.harness.measurement import open_temporary_directory
from benchmarks.harness.synthetic_data import write_synthetic_data
from benchmarks.training import throughput
from benchmarks.training.throughput import VOCAB_SIZE
from stichos.data_prep.tokenization.shards import Shard
from stichos.trainables.config import Precision, PretrainConfig
from stichos.trainables.data.batches import Batch, MaskedDataset
from stichos.trainables.mlm.loss import MaskedLmLoss
from stichos.trainables.models.compilation import compile_layers
from stichos.trainables.models.initialization import init_normal_weights
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.devices import select_device

CONFIG = PretrainConfig(**throughput.CASE_SETTINGS["6x768"] | {"batch_size": 32})
STEPS_PER_ROUND = 30
MAX_LOSS_ERROR, MAX_GRADIENT_ERROR = 0.01, 0.05
# Enough to capture a CUDA graph and then replay it on other inputs.
_BATCHES_PER_LENGTH = 4


def build_padded_batches(config: PretrainConfig) -> list[Batch]:
    """Return batches of three lengths, so that a compiled model builds dynamic-shape kernels as in a real run."""
    batches: list[Batch] = []
    with open_temporary_directory() as directory:
        data = write_synthetic_data(directory / "data", VOCAB_SIZE, 5, config.max_length // 7)
        for divisor in (1, 2, 3):
            dataset = MaskedDataset(Shard.from_file(data.train_path), config.max_length // divisor, VOCAB_SIZE)
            batches += islice(dataset.iterate_batches(3, config.mask_prob, (0,)), _BATCHES_PER_LENGTH)
    return batches


def compute_loss_and_gradient(
    model: MaskedLanguageModel, precision: Precision, batches: list[Batch]
) -> tuple[float, torch.Tensor]:
    engine = TrainingEngine(model, precision, weight_decay=0, max_grad_norm=1)
    criterion = MaskedLmLoss(model, engine)
    loss = sum(criterion.accumulate_gradients(batch, 1 / len(batch.targets)).item() for batch in batches)
    return loss, engine.get_flat_gradient().cpu()


def measure_precision_errors(config: PretrainConfig, device: torch.device, is_compiled: bool) -> tuple[float, float]:
    """Return the relative errors of the loss and of the gradient in `config.precision`, against fp32 on the CPU."""
    batches = build_padded_batches(config)
    model_config = ModelConfig.from_dict(config.resolve_defaults().model_dump() | {"vocab_size": VOCAB_SIZE})
    reference_model = MaskedLanguageModel(model_config)
    init_normal_weights(reference_model)
    model = copy.deepcopy(reference_model).to(device)
    if is_compiled:
        compile_layers(model)
    expected_loss, expected_gradient = compute_loss_and_gradient(reference_model, "fp32", batches)
    loss, gradient = compute_loss_and_gradient(model, config.precision, batches)
    return abs(loss / expected_loss - 1), ((gradient - expected_gradient).norm() / expected_gradient.norm()).item()


def main() -> None:
    # `Trainer` would use every visible GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    device = select_device()
    if device.type != "cuda":
        sys.exit("torch finds no CUDA device. `make bench ONLY=step` measures the throughput on a CPU.")
    print(torch.cuda.get_device_name(device))
    for precision, is_compiled in (("auto", False), ("auto", True), ("fp16", False)):
        config = CONFIG.model_copy(update={"precision": precision})
        loss_error, gradient_error = measure_precision_errors(config, device, is_compiled)
        label = f"precision={precision}, compile={is_compiled}"
        print(f"{label}: loss error {loss_error:.3%}, gradient error {gradient_error:.2%}", flush=True)
        if not (loss_error < MAX_LOSS_ERROR and gradient_error < MAX_GRADIENT_ERROR):
            sys.exit(f"{label} exceeds the tolerance: loss {MAX_LOSS_ERROR:.0%}, gradient {MAX_GRADIENT_ERROR:.0%}.")
    torch.cuda.empty_cache()
    # One group of variants at a time, to fit the memory of a small GPU.
    throughputs: dict[str, float] = {}
    for variants in (throughput.build_baseline_variants("sdpa"), throughput.ADAMW_VARIANTS, throughput.MUON_VARIANTS):
        throughputs |= throughput.measure_throughputs(CONFIG, STEPS_PER_ROUND, variants)
    print(json.dumps({"6x768": round(throughput.compute_speedup(throughputs), 2)}))


if __name__ == "__main__":
    main()
