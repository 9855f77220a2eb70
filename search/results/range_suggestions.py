"""Detects a best value at the bound of its range, and suggests a range that extends past that bound."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stichos.dashboards.report.data import RangeSuggestion, is_numeric
from stichos.search.config.space import Dimension, Params, Space, TrialConfig, get_short_name

_BOUNDARY_FRACTION = 0.1
_OVERFITTING_DIRECTIONS = dict.fromkeys(["num_hidden_layers", "hidden_size", "intermediate_size", "vocab_size"], 1)
_OVERFITTING_DIRECTIONS |= dict.fromkeys(["weight_decay", "hidden_dropout_prob", "attention_probs_dropout_prob"], -1)


def suggest_ranges(space: Space, best_params: Params, is_overfitted: bool = False) -> list[RangeSuggestion]:
    """A setting at its schema limit, such as one layer, gets no suggestion. Nor does one that would overfit more."""
    suggestions = []
    for setting, dimension in space.items():
        value: Any = best_params.get(setting)
        if not is_numeric([value, *dimension.extremes]) or not (direction := _find_boundary(dimension, value)):
            continue
        if is_overfitted and _OVERFITTING_DIRECTIONS.get(setting) == direction:
            continue
        for kind, numbers in _generate_ranges(dimension, value, direction):
            with suppress(ValueError):
                candidate = Dimension.model_validate({kind: numbers}).coerce_values(TrialConfig, setting)
                if _get_signed_bound(candidate, direction) > _get_signed_bound(dimension, direction):
                    text = f"{{{kind}: [{', '.join(f'{number:.12g}' for number in numbers)}]}}"
                    side = "high" if direction > 0 else "low"
                    suggestions.append(RangeSuggestion(setting, get_short_name(setting), value, side, text))
                    break
    return suggestions


def _get_signed_bound(dimension: Dimension, direction: int) -> float:
    return max(direction * value for value in dimension.extremes)


def _find_boundary(dimension: Dimension, value: Any) -> int:
    """Return -1 near the lower bound, 1 near the upper bound, and otherwise 0."""
    low, high = min(dimension.extremes), max(dimension.extremes)
    if dimension.value_count < 3:  # Both of two values are bounds.
        return 0
    if dimension.choice:
        chosen = dimension.choice[int(dimension.encode_value(value))]
        return (chosen == high) - (chosen == low)
    if dimension.quniform:
        position = dimension.encode_value(value) / (dimension.value_count - 1)
        return (position > 1 - _BOUNDARY_FRACTION) - (position < _BOUNDARY_FRACTION)
    if dimension.loguniform:
        margin = (high / low) ** _BOUNDARY_FRACTION
        return (value > high / margin) - (value < low * margin)
    margin = (high - low) * _BOUNDARY_FRACTION
    return (value > high - margin) - (value < low + margin)


def _generate_ranges(dimension: Dimension, value: Any, direction: int) -> Iterator[tuple[str, list[float]]]:
    """Yield a range of the same width centred on `value`, then narrower ones in case it exceeds a schema limit."""
    low, high = min(dimension.extremes), max(dimension.extremes)
    # A narrow range needs more digits, or rounding could exclude `value`.
    digits = 2 + int(math.log10(high / (high - low)))

    def round_bounds(*numbers: float) -> list[float]:
        return sorted(round(number) if isinstance(value, int) else float(f"{number:.{digits}g}") for number in numbers)

    if dimension.loguniform:
        factor = (high / low) ** 0.5
        for exponent in (1, 0.5, 0.25):
            yield "loguniform", round_bounds(value / factor**direction, value * factor ** (direction * exponent))
    elif dimension.uniform:
        half_width = direction * (high - low) / 2
        for outer in (value + half_width, 0, value + half_width / 2, value + half_width / 4, low / 2):
            yield "uniform", round_bounds(value - half_width, outer)
    else:
        if dimension.quniform:
            step, step_count = dimension.quniform[2], int(dimension.value_count // 2)
            bound = low + dimension.encode_value(value) * step
            inner = bound - direction * step
            for outer_steps in (step_count, (step_count + 1) // 2, 1):
                bounds = [bound - direction * step_count * step, bound + direction * outer_steps * step]
                yield "quniform", [*sorted(bounds), step]
        else:
            bound, inner = sorted(set(dimension.extremes), reverse=direction > 0)[:2]
        geometric, arithmetic = bound * bound / inner if inner else 0, 2 * bound - inner
        for outer in (arithmetic, geometric) if isinstance(value, int) else (geometric, arithmetic):
            yield "choice", sorted([inner, bound, *round_bounds(outer)])
