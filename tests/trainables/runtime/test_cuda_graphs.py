"""These tests need a GPU. With --noconftest they need neither Ray nor MLflow."""

import weakref

import numpy as np
import pytest
import torch

from stichos.trainables.config import PretrainConfig
from stichos.trainables.data.batches import IGNORE_INDEX, Batch
from stichos.trainables.mlm.loss import CandidateSampler, MaskedLmLoss
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.initialization import init_normal_weights
from stichos.trainables.models.roberta import MaskedLanguageModel, ModelConfig
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.snapshot import seed_dropout

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
VOCAB_SIZE = 3001


def train_model(is_sampled, precision):
    torch.manual_seed(0)
    rng, device = np.random.default_rng(0), torch.device("cuda", 0)
    settings = PretrainConfig(hidden_size=48, hidden_dropout_prob=0.1).resolve_defaults().model_dump()
    model = MaskedLanguageModel(ModelConfig.from_dict(settings | {"vocab_size": VOCAB_SIZE}))
    init_normal_weights(model)
    model.affixes = AffixEmbedding(torch.arange(VOCAB_SIZE)[:, None] % 7, 48, 0.3)
    engine = TrainingEngine(model.to(device), precision, 0.1, 1, "muon")
    loss = MaskedLmLoss(model, engine)
    sampler, losses = CandidateSampler(np.full(VOCAB_SIZE, 1 / VOCAB_SIZE), 50), []
    for step in range(16):
        seed_dropout(device, step)
        ids = rng.integers(5, 50, (8, 16 if step % 2 else 24))
        batch = Batch(ids, np.where(np.arange(ids.shape[1]) % 3, IGNORE_INDEX, ids))
        candidates = sampler.sample_candidates(batch.targets, rng) if is_sampled else None
        losses.append(loss.accumulate_gradients(batch, 1 / len(batch.targets), candidates))
        engine.step(step * 1e-3)
    return engine, torch.stack(losses).tolist()


@pytest.mark.parametrize(("is_sampled", "precision"), [(False, "fp32"), (True, "fp32"), (True, "fp16")])
def test_graph_replay_matches_eager_losses(monkeypatch, is_sampled, precision):
    engine, losses = train_model(is_sampled, precision)
    assert len(engine.graphs._captures) == 3
    monkeypatch.setattr("stichos.trainables.runtime.cuda_graphs._MAX_MEMORY_FRACTION", 0)
    eager_engine, expected = train_model(is_sampled, precision)
    assert not eager_engine.graphs._captures
    assert losses == pytest.approx(expected, rel=1e-4 if precision == "fp32" else 1e-2)
    assert losses[-1] < 0.8 * losses[1]


def test_graph_cache_is_freed_with_engine():
    # Inside an assert statement, pytest would keep the engine alive.
    reference = weakref.ref(train_model(False, "fp32")[0].graphs)
    assert reference() is None
