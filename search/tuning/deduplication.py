"""Prevents training the same settings twice, which gives the same result under one seed."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stichos.search.config.space import (
    MAX_GRID_SIZE,
    ConfigClass,
    Dimension,
    Params,
    Space,
    count_grid_points,
    get_grid_point,
)

_SAMPLE_COUNT = 2000


def find_untried_params(candidates: Iterable[Params], tried: list[Params]) -> Params | None:
    # Compare only the common keys: a trial from an earlier release lacks newer settings.
    names = sorted(set.intersection(*map(set, tried))) if tried else []
    tried_values = {tuple(params[name] for name in names) for params in tried}
    return next((params for params in candidates if tuple(map(params.get, names)) not in tried_values), None)


def iterate_nearest_points(
    config_class: ConfigClass, space: Space, center: Params, seed: list[int]
) -> Iterator[Params]:
    """Yield every point of a small `space`, or a sample of a large one, by increasing distance from `center`."""
    rng = np.random.default_rng(seed)
    if (size := count_grid_points(space)) <= MAX_GRID_SIZE:
        points = [get_grid_point(space, index, config_class) for index in rng.permutation(int(size)).tolist()]
    else:
        points = [
            {name: space[name].decode_sample(config_class, name, _sample_dimension(space[name], rng)) for name in space}
            for _ in range(_SAMPLE_COUNT)
        ]
    yield from sorted(
        points, key=lambda point: sum(_measure_distance(space[name], point[name], center[name]) for name in space)
    )


def _sample_dimension(dimension: Dimension, rng: np.random.Generator) -> Any:
    if math.isfinite(dimension.value_count):
        index = int(rng.integers(int(dimension.value_count)))
        return dimension.choice[index] if dimension.choice else index
    low, high = dimension.extremes
    return low * (high / low) ** rng.random() if dimension.loguniform else rng.uniform(low, high)


def _measure_distance(dimension: Dimension, value: Any, other: Any) -> float:
    """Return a distance between 0 and 1."""
    if dimension.choice:
        return float(value != other)
    low, high = dimension.extremes
    return abs(value - other) / (high - low)
