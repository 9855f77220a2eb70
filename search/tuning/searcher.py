"""Suggests the next trial: an interrupted one, or else the next grid point or TPE sample."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher

from stichos.search.config.schema import Config
from stichos.search.config.space import Params, TrialConfig, count_grid_points, get_grid_point
from stichos.search.state.records import (
    Records,
    RunRecord,
    RunStatus,
    Stage,
    format_run_name,
    list_own_trials,
    list_stage_runs,
)
from stichos.search.tuning.deduplication import find_untried_params
from stichos.search.tuning.prior_sampler import PriorSampler
from stichos.search.tuning.tpe import Observation, TpeSearch

logger = logging.getLogger("stichos")


class TrialSearcher(TpeSearch):
    """Suggests named trials whose `params` are the resolved settings.

    A suggestion depends only on the seed, the trial number and `records`, which the journal updates. A resumed search
    therefore suggests the same trials as an uninterrupted one.
    """

    def __init__(
        self,
        config: Config,
        records: Records,
        failure_loss: float,
        deadline: float = math.inf,
        queued_points: Sequence[Params] = (),
        prior_sampler: PriorSampler | None = None,
    ) -> None:
        """`queued_points` are tried after `search.initial_trials`. Either may omit settings."""
        self._config, self._records, self._prior_sampler = config, records, prior_sampler
        self._failure_loss, self._deadline = failure_loss, deadline
        self._pending: dict[str, RunRecord] = {}
        self._name_by_trial_id: dict[str, str] = {}
        self._is_exhausted = False
        self.suggest_final_trial: Callable[[], dict[str, Any] | None] = lambda: None
        """Called when all trials have ended. A Tune trial config that it returns runs on the last trial's actor."""
        super().__init__(TrialConfig, config.search.space, config.search.trials, config.seed)
        points = [*config.search.initial_trials, *queued_points, *(prior_sampler.first_points if prior_sampler else [])]
        self._queue = [self._complete_point(point, number) for number, point in enumerate(points, start=1)]

    def suggest(self, trial_id: str) -> Any:
        # A trial enters the journal only when it gets a worker.
        self._pending = {name: trial for name, trial in self._pending.items() if name not in self._records}
        trials = list_stage_runs({**self._pending, **self._records}, Stage.TRIAL)
        active_names = set(self._name_by_trial_id.values())
        trial = next((trial for trial in trials if trial.is_running and trial.name not in active_names), None)
        if not trial:
            own_count = len(list_own_trials(trials))
            is_at_limit = own_count >= self._config.search.trials or (own_count and time.time() >= self._deadline)
            if is_at_limit or self._is_exhausted or not (trial := self._create_trial(trials, own_count)):
                # An active trial may still need a restart.
                return None if active_names else self.suggest_final_trial() or Searcher.FINISHED
            self._pending[trial.name] = trial
        self._name_by_trial_id[trial_id] = trial.name
        return {"name": trial.name, "params": trial.params, "deadline": self._deadline}

    def _complete_point(self, point: Params, number: int) -> Params:
        defaults = self._prior_sampler.get_first_point(point) if self._prior_sampler else self.sample_point(number, [])
        return self._config.resolve_params(defaults | point)

    def _create_trial(self, trials: list[RunRecord], own_count: int) -> RunRecord | None:
        names = {trial.name for trial in trials}
        number = next(number for number in itertools.count(1) if format_run_name(Stage.TRIAL, number) not in names)
        params = find_untried_params(self._queue, [trial.params for trial in trials if not trial.is_model_lost])
        if not (params := params or self._sample_params(number, trials, own_count)):
            logger.info("  search.space has no untried setting left after trial %d", len(trials))
            self._is_exhausted = True
            return None
        return RunRecord(format_run_name(Stage.TRIAL, number), Stage.TRIAL, params)

    def _sample_params(self, number: int, trials: list[RunRecord], own_count: int) -> Params | None:
        search, resolve_params = self._config.search, self._config.resolve_params
        if search.method == "grid":
            indices = range(max(0, own_count - len(self._queue)), int(count_grid_points(search.space)))
            points = (get_grid_point(search.space, index) for index in indices)
            return find_untried_params(map(resolve_params, points), [trial.params for trial in trials])
        # The loss of a trial that timed out before the first rung is not comparable.
        history = [
            Observation(trial.params, self._get_loss(trial))
            for trial in trials
            if trial.status != RunStatus.TIMED_OUT or trial.progress >= search.prune_after
        ]
        tried = [trial.params for trial in trials if trial.tokens or trial.status != RunStatus.TIMED_OUT]
        point = self._prior_sampler.choose_point(self.sample_point, number, history) if self._prior_sampler else None
        return self.find_nearest_untried(point or self.sample_point(number, history), number, resolve_params, tried)

    def _get_loss(self, trial: RunRecord) -> float | None:
        return None if trial.is_running else trial.rank_score if trial.has_succeeded else self._failure_loss

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._name_by_trial_id.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        """No-op: the journal stores the searcher's state."""
