import pytest
import torch

from stichos.trainables.config import PretrainConfig
from stichos.trainables.optim.lr_scheduler import PretrainScheduler


def test_scheduler_decays_only_in_final_run():
    config = PretrainConfig(learning_rate=1, warmup_steps=3)
    points = [(0, 0), (3, 0.1), (50, 0.6)]
    assert [PretrainScheduler(config, is_final=False).get_learning_rate(*point) for point in points] == [0.25, 1, 1]
    assert [PretrainScheduler(config, is_final=True).get_learning_rate(*point) for point in points] == pytest.approx(
        [0.25, 1, 0.5]
    )


def test_scheduler_matches_reduce_lr_on_plateau():
    scheduler = PretrainScheduler(
        PretrainConfig(learning_rate=1, warmup_steps=0, scheduler="constant", scheduler_patience=2), True
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2, threshold=0)
    for loss in [5, 4, 4, 6, 4, 3, 5, 5, 5, 5]:
        scheduler.step(loss)
        reference.step(loss)
        assert scheduler.get_learning_rate(0, 0.9) == pytest.approx(optimizer.param_groups[0]["lr"])
