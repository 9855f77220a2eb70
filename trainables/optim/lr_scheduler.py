"""Learning-rate schedules."""

import math

from stichos.trainables.config import PretrainConfig

_DECAY_FRACTION = 0.8
# The peak learning rate, the lowest loss, and the number of checks without improvement.
PlateauState = tuple[float, float, int]


def compute_learning_rate(peak: float, warmup_progress: float, progress: float, decay_fraction: float | None) -> float:
    """Rise linearly to `peak`, then decay linearly to 0 over the last `decay_fraction` of the run, if it is set."""
    decay_factor = min(1.0, (1 - progress) / decay_fraction) if decay_fraction else 1.0
    return peak * min(1.0, warmup_progress) * decay_factor


class PretrainScheduler:
    """Warmup, optional reduction on a plateau, and decay if `is_final`.

    Search trials do not decay, so that they are comparable at every rung and the best trial can be continued.
    """

    def __init__(self, config: PretrainConfig, is_final: bool, state: PlateauState | None = None) -> None:
        self._config = config
        self._decay_fraction = _DECAY_FRACTION if is_final and config.scheduler == "decay" else None
        self.state = state or (config.learning_rate, math.inf, 0)

    def get_learning_rate(self, step: int, progress: float) -> float:
        warmup_progress = (step + 1) / (self._config.warmup_steps + 1)
        return compute_learning_rate(self.state[0], warmup_progress, progress, self._decay_fraction)

    def is_plateau_check_due(self, step: int) -> bool:
        is_enabled = self._config.scheduler_patience is not None and step >= self._config.warmup_steps
        return is_enabled and (step + 1) % self._config.scheduler_interval == 0

    def step(self, loss: float) -> None:
        """Record a training `loss`, and reduce the learning rate as `ReduceLROnPlateau` does."""
        peak, best_loss, bad_check_count = self.state
        bad_check_count = 0 if loss < best_loss else bad_check_count + 1
        if bad_check_count > (self._config.scheduler_patience or 0):
            peak, bad_check_count = peak * self._config.scheduler_factor, 0
        self.state = peak, min(loss, best_loss), bad_check_count
