"""95% confidence intervals for the sampling of the held-out text."""

import math
import statistics
from collections.abc import Sequence

# The lower and the upper bound.
Interval = list[float]
_NORMAL_QUANTILE = 1.96


def compute_half_width(group_values: Sequence[float]) -> float | None:
    """Return the half-width of Student's interval for the mean of `group_values`, or None for under two values."""
    if len(group_values) < 2:
        return None
    from scipy.special import stdtrit

    return float(stdtrit(len(group_values) - 1, 0.975)) * statistics.stdev(group_values) / math.sqrt(len(group_values))


def compute_loss_interval(loss: float, group_losses: Sequence[float]) -> Interval | None:
    half_width = compute_half_width(group_losses)
    return None if half_width is None else [loss - half_width, loss + half_width]


def compute_accuracy_interval(accuracy: float, word_count: int) -> Interval:
    """Return Wilson's interval."""
    correction = _NORMAL_QUANTILE**2 / word_count
    center = (accuracy + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * accuracy * (1 - accuracy) + correction**2 / 4) / (1 + correction)
    return [center - half_width, center + half_width]
