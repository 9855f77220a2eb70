"""Finds the most promising settings, before any trial has run."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from stichos.search.config.schema import Config
from stichos.search.config.space import Params, Space
from stichos.search.planning.forecast import Forecaster
from stichos.search.planning.overheads import OverheadModel, get_max_tagger_seconds

_VALUES_PER_RANGE, _START_COUNT, _SWEEP_COUNT = 25, 5, 3
_SAMPLE_COUNT = 100
# At equal loss, a wider model is the better tagger. Up to this width, doubling it is valued at this many nats.
_MAX_USEFUL_TAGGER_WIDTH, _NATS_PER_DOUBLED_WIDTH = 256, 0.05


def compute_prior_score(config: Config, forecaster: Forecaster, overheads: OverheadModel, point: Params) -> float:
    """Return the predicted loss. With a treebank, width lowers the score until the tagger's epochs no longer fit."""
    params = config.resolve_params(point)
    score = forecaster.predict_final(params).loss
    if overheads.treebank:
        seconds = overheads.estimate_tagger_seconds(config, params, forecaster.get_corpus(params).vocab_size)
        time_ratio = config.tagger.trials * seconds / get_max_tagger_seconds(config)
        width_ratio = min(1, params["hidden_size"] / _MAX_USEFUL_TAGGER_WIDTH)
        score += _NATS_PER_DOUBLED_WIDTH * math.log2(max(1, time_ratio) / width_ratio)
    return score


def sample_points(space: Space, count: int, rng: np.random.Generator) -> list[Params]:
    values = {name: dimension.list_values(name, _VALUES_PER_RANGE) for name, dimension in space.items()}
    return [{name: options[rng.integers(len(options))] for name, options in values.items()} for _ in range(count)]


def find_best_point(space: Space, compute_score: Callable[[Params], float]) -> Params:
    """Minimize the score by coordinate descent from the best of some random points."""
    score_by_values = cache(lambda *values: compute_score(dict(zip(space, values, strict=True))))

    def compute_cached_score(point: Params) -> float:
        return score_by_values(*point.values())

    samples = sorted(sample_points(space, _SAMPLE_COUNT, np.random.default_rng(0)), key=compute_cached_score)
    optima = []
    for point in samples[:_START_COUNT]:
        for name in [*space] * _SWEEP_COUNT:
            neighbours = [point | {name: value} for value in space[name].list_values(name, _VALUES_PER_RANGE)]
            point = min([point, *neighbours], key=compute_cached_score)
        optima.append(point)
    return min(optima, key=compute_cached_score)
