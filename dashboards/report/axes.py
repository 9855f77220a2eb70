"""Maps a setting's values to positions on a chart axis, and chooses the ticks."""

import itertools
import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from stichos.dashboards.formatting import format_setting
from stichos.dashboards.report.data import Run, Setting, is_numeric

_MAX_LABELLED_VALUES, _EVEN_TICK_COUNT = 6, 4
# Fractions of the axis length.
_MIN_LABEL_SPACING, _POSITION_TOLERANCE = 0.12, 0.05


@dataclass(frozen=True)
class Axis:
    label: str
    positions: list[float]
    """One per value, between 0 and 1."""
    ticks: dict[float, str]

    @classmethod
    def from_setting(cls, setting: Setting, trials: list[Run]) -> "Axis":
        values = [trial.params.get(setting.name) for trial in trials]
        return cls.from_values(setting.label, values, setting.is_logarithmic)

    @classmethod
    def from_values(cls, label: str, values: list[Any], is_logarithmic: bool = False) -> "Axis":
        if not is_numeric(values) or len(set(values)) == 1:
            names = list(map(format_setting, values))
            categories = sorted(set(names))
            positions = {name: (index + 0.5) / len(categories) for index, name in enumerate(categories)}
            return cls(label, [positions[name] for name in names], {positions[name]: name for name in categories})

        scale, unscale = (math.log, math.exp) if is_logarithmic else (float, float)
        low, high = scale(min(values)), scale(max(values))

        def get_position(value: float) -> float:
            return round((scale(value) - low) / (high - low), 4)

        ticks = sorted(set(values))
        is_dense = len(ticks) > _MAX_LABELLED_VALUES or _find_min_spacing(map(get_position, ticks)) < _MIN_LABEL_SPACING
        if is_dense or any(float(format_setting(tick)) != tick for tick in ticks):
            even = [unscale(low + (high - low) * step / (_EVEN_TICK_COUNT - 1)) for step in range(_EVEN_TICK_COUNT)]
            for digits in range(1, 7):  # Use the fewest digits that keep every tick within the tolerance.
                ticks = [float(f"{round(tick) if isinstance(values[0], int) else tick:.{digits}g}") for tick in even]
                offsets = (get_position(tick) - get_position(exact) for tick, exact in zip(ticks, even, strict=True))
                if max(map(abs, offsets)) < _POSITION_TOLERANCE:
                    break
        return cls(label, list(map(get_position, values)), {get_position(tick): f"{tick:.6g}" for tick in ticks})

    def add_jitter(self) -> "Axis":
        """Offset equal values, so that overlapping markers stay visible."""
        if len(set(self.positions)) > _MAX_LABELLED_VALUES:
            return self
        rng, radius = random.Random(0), min(_POSITION_TOLERANCE, _find_min_spacing(sorted(set(self.positions))) / 3)
        return replace(self, positions=[round(x + rng.uniform(-radius, radius), 4) for x in self.positions])


def _find_min_spacing(positions: Iterable[float]) -> float:
    return min((right - left for left, right in itertools.pairwise(positions)), default=1)
