"""Times training steps on synthetic batches, so that a search can be planned before it has data."""

import statistics
import time

import numpy as np
import torch

from stichos.data_prep.tokenization.tokenizer import SPECIAL_TOKENS
from stichos.trainables.config import AFFIX_TABLE_FRACTION, PretrainConfig
from stichos.trainables.data.batches import IGNORE_INDEX, Batch
from stichos.trainables.mlm.loss import CandidateSampler, MaskedLmLoss
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.devices import select_device

# On a GPU, the third step captures a CUDA graph.
_WARMUP_STEPS = {"cpu": 1, "cuda": 3}
_MIN_TIMED_SECONDS, _MIN_TIMED_STEPS = 0.15, 2
_AFFIXES_PER_TOKEN = 10


def measure_step_seconds(config: PretrainConfig, vocab_size: int, device_name: str) -> float:
    """Return the median duration of a step whose sequences have no padding."""
    config, device, rng = config.resolve_defaults(), select_device(device_name), np.random.default_rng(0)
    with torch.device("meta"):
        model = MaskedLanguageModel(ModelConfig.from_dict(config.model_dump() | {"vocab_size": vocab_size}))
    # Drawing random weights for a large vocabulary would take longer than the steps.
    for parameter in model.to_empty(device=device).parameters():
        parameter.detach().copy_(torch.randn(parameter.shape[-1]) * 0.02)
    if config.affixes:
        feature_ids = torch.randint(int(vocab_size * AFFIX_TABLE_FRACTION), (vocab_size, _AFFIXES_PER_TOKEN))
        model.affixes = AffixEmbedding(feature_ids, config.hidden_size, 1.0).to(device)
    engine = TrainingEngine(model, config.precision, config.weight_decay, config.max_grad_norm, config.optimizer)
    loss, shape = MaskedLmLoss(model, engine), (config.batch_size, config.max_length)
    input_ids = rng.integers(len(SPECIAL_TOKENS), vocab_size, shape)
    batch = Batch(input_ids, np.where(rng.random(shape) < config.mask_prob, input_ids, IGNORE_INDEX))
    sampler = CandidateSampler(np.full(vocab_size, 1 / vocab_size), len(batch.targets))

    def time_step() -> float:
        start_time = time.perf_counter()
        candidates = sampler.sample_candidates(batch.targets, rng) if config.sampled_softmax else None
        loss.accumulate_gradients(batch, 1 / batch.input_ids.size, candidates)
        engine.step(config.learning_rate)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start_time

    for _ in range(_WARMUP_STEPS[device.type]):
        time_step()
    durations: list[float] = []
    while len(durations) < _MIN_TIMED_STEPS or sum(durations) < _MIN_TIMED_SECONDS:
        durations.append(time_step())
    return statistics.median(durations)
