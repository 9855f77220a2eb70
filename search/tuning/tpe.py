"""HyperOpt's TPE sampler as a pure function of the seed, the trial number and the earlier trials."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hyperopt import JOB_STATE_DONE, STATUS_OK, hp, trials_from_docs
from hyperopt.fmin import generate_trial
from ray.tune.search.hyperopt import HyperOptSearch

from stichos.cluster.ray_compat import replace_hyperopt_history
from stichos.search.config.space import ConfigClass, Params, Space
from stichos.search.tuning.deduplication import find_untried_params, iterate_nearest_points
from stichos.search.tuning.scheduler import OBJECTIVE_KEY

# HyperOpt rejects an empty space.
_PLACEHOLDER = "placeholder"


class Observation(NamedTuple):
    params: Params
    loss: float | None
    """None while the trial is running."""


class TpeSearch(HyperOptSearch):
    def __init__(self, config_class: ConfigClass, space: Space, trial_count: int, seed: int) -> None:
        self._config_class, self._dimensions, self._base_seed = config_class, space, seed
        expressions = {setting: dimension.to_hyperopt(setting) for setting, dimension in space.items()}
        super().__init__(
            expressions or {_PLACEHOLDER: hp.choice(_PLACEHOLDER, [None])},
            metric=OBJECTIVE_KEY,
            mode="min",
            # With HyperOpt's default of 20, a short search is entirely random. Below 4, TPE stays near a poor start.
            n_initial_points=min(10, max(4, trial_count // 3)),
        )

    def find_nearest_untried(
        self, point: Params, number: int, resolve_point: Callable[[Params], Params], tried: list[Params]
    ) -> Params | None:
        """Return `point`, or the nearest one that is not in `tried`, or None if the space is exhausted.

        `resolve_point` expands a point to the full settings, which are compared and returned.
        """
        neighbours = iterate_nearest_points(self._config_class, self._dimensions, point, seed=[self._base_seed, number])
        return find_untried_params(map(resolve_point, itertools.chain([point], neighbours)), tried)

    def sample_point(self, number: int, history: list[Observation]) -> Params:
        rng = np.random.RandomState(self._base_seed)
        for _ in range(1, number):
            rng.randint(2**31 - 1)  # Each earlier suggestion consumed one integer.
        documents = [self._build_document(index, observation) for index, observation in enumerate(history)]
        replace_hyperopt_history(self, trials_from_docs(documents, validate=False), rng)
        sample = HyperOptSearch.suggest(self, str(number)) or {}
        return {
            name: dimension.decode_sample(self._config_class, name, sample[name])
            for name, dimension in self._dimensions.items()
        }

    def _build_document(self, index: int, observation: Observation) -> dict[str, Any]:
        samples = {
            name: dimension.encode_value(observation.params[name]) for name, dimension in self._dimensions.items()
        }
        document = generate_trial(index, samples or {_PLACEHOLDER: 0})
        if observation.loss is not None:
            document |= {"state": JOB_STATE_DONE, "result": {"loss": observation.loss, "status": STATUS_OK}}
        return document
