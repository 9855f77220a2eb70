"""Other tuners, on the same simulation. They rank trials by the loss at equal time, and continue the best one."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import optuna
from flaml import BlendSearch, tune

from benchmarks.tuners.simulation import Simulation
from stichos.search.config.space import Params

# Each pruner compares trials at these ninths of a trial's time.
_RUNGS = (1, 3, 9)
_LOW_COST_POINT = {"num_hidden_layers": 2, "hidden_size": 96, "batch_size": 8}

optuna.logging.set_verbosity(optuna.logging.ERROR)
logging.getLogger("flaml").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class TimeDivision(NamedTuple):
    """Fractions of the whole time."""

    search: float
    trial: float


Tuner = Callable[[Simulation, TimeDivision], float]


def _suggest_point(trial: optuna.Trial) -> Params:
    """Sizes are on a log scale, which samples fewer of the models that are too slow."""
    return {
        "num_hidden_layers": trial.suggest_int("num_hidden_layers", 2, 12, log=True),
        "num_attention_heads": 2 ** trial.suggest_int("log_heads", 1, 3),
        "hidden_size": 32 * trial.suggest_int("hidden_size", 3, 24, log=True),
        "batch_size": trial.suggest_int("batch_size", 8, 512, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 1e-2, 2, log=True),
    }


def _run_optuna(
    make_sampler: Callable[..., Any], make_pruner: Callable[[], Any], simulation: Simulation, division: TimeDivision
) -> float:
    study = optuna.create_study(sampler=make_sampler(seed=simulation.seed), pruner=make_pruner(), study_name="replay")
    deadline, trial_seconds = (fraction * simulation.total_seconds for fraction in division)
    while simulation.elapsed_seconds < deadline:
        suggestion = study.ask()
        trial = simulation.start_trial(_suggest_point(suggestion))
        for rung in _RUNGS:
            suggestion.report(simulation.train_until(trial, trial_seconds * rung / _RUNGS[-1]), rung)
            if rung < _RUNGS[-1] and (suggestion.should_prune() or simulation.elapsed_seconds > deadline):
                study.tell(suggestion, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(suggestion, trial.loss)
    return simulation.finish(min(simulation.trials, key=lambda trial: trial.loss))


def _run_blend_search(simulation: Simulation, division: TimeDivision) -> float:
    deadline, trial_seconds = (fraction * simulation.total_seconds for fraction in division)
    space = {
        "num_hidden_layers": tune.lograndint(2, 13),
        "log_heads": tune.randint(1, 4),
        "hidden_size": tune.qlograndint(96, 768, 32),
        "batch_size": tune.lograndint(8, 513),
        "learning_rate": tune.loguniform(1e-4, 1e-2),
        "weight_decay": tune.loguniform(1e-2, 2),
    }
    searcher = BlendSearch(
        "loss", "min", space, _LOW_COST_POINT, seed=simulation.seed + 10, cost_attr="cost", cost_budget=deadline
    )
    for number in range(10**4):
        if simulation.elapsed_seconds >= deadline:
            break
        if suggestion := searcher.suggest(str(number)):
            start_seconds, point = simulation.elapsed_seconds, dict(suggestion)
            trial = simulation.start_trial({"num_attention_heads": 2 ** point.pop("log_heads")} | point)
            result = {"loss": simulation.train_until(trial, trial_seconds), "config": suggestion}
            result |= {f"config/{name}": value for name, value in suggestion.items()}
            searcher.on_trial_complete(str(number), result | {"cost": simulation.elapsed_seconds - start_seconds})
    return simulation.finish(min(simulation.trials, key=lambda trial: trial.loss))


_make_hyperband = partial(optuna.pruners.HyperbandPruner, _RUNGS[0], _RUNGS[-1], reduction_factor=3)
_make_asha = partial(optuna.pruners.SuccessiveHalvingPruner, _RUNGS[0], reduction_factor=3)
# A peer's result is that of its best variant.
PEERS: dict[str, list[Tuner]] = {
    "optuna": [
        partial(
            _run_optuna, partial(optuna.samplers.TPESampler, n_startup_trials=5, multivariate=True), _make_hyperband
        ),
        partial(_run_optuna, partial(optuna.samplers.GPSampler, n_startup_trials=5), _make_hyperband),
    ],
    "blendsearch": [_run_blend_search],
    "random-asha": [partial(_run_optuna, optuna.samplers.RandomSampler, _make_asha)],
}
TIME_DIVISIONS = [TimeDivision(search, trial) for search in (0.15, 0.3, 0.5, 0.7) for trial in (0.02, 0.05, 0.12)]
