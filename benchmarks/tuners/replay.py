"""Replay Stichos's search and other tuners on the recorded curves, and compare the time that each needs for a loss.

Stichos's scaling law is fitted without the corpus that it is replayed on.
"""

import itertools
import math
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from ray.tune.schedulers import TrialScheduler
from scipy import stats

from benchmarks.baselines.tuners import PEERS, TIME_DIVISIONS, TimeDivision, Tuner
from benchmarks.harness.measurement import SPAWN_CONTEXT
from benchmarks.tuners.fit import fit_law, load_samples
from benchmarks.tuners.simulation import OVERHEADS, Simulation
from benchmarks.tuners.surrogate import Surrogate
from stichos.cluster.environment import override_environment
from stichos.search.config.loader import load_config
from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.planning.forecast import PREDICTED_LOSS
from stichos.search.planning.plan import SearchPlan, build_plan, estimate_later_stages
from stichos.search.planning.scaling_law import ScalingLaw
from stichos.search.state.records import MetricPoint, RunRecord, RunStatus, Stage
from stichos.search.tuning.predictions import extrapolate_prediction
from stichos.search.tuning.prior_sampler import PriorSampler
from stichos.search.tuning.scheduler import Pruner, build_tune_result, list_rungs
from stichos.search.tuning.searcher import TrialSearcher
from stichos.search.tuning.tpe import Observation

CORPORA, BUDGET_SECONDS = ("tesserae", "testament"), (60, 240)
SEED_COUNT = 24
# The seeds of each round, and the variants that it keeps.
_SELECTION_ROUNDS = ((1, 10), (3, 3), (7, 1))
SAMPLER_TRIAL_COUNT = 24
_EVALUATION_COUNT = 8


class RandomSearcher(TrialSearcher):
    """Without a history, HyperOpt draws at random."""

    def sample_point(self, number: int, history: list[Observation]) -> Params:
        return super().sample_point(number, [])


@dataclass(frozen=True)
class Scenario:
    surrogate: Surrogate
    config: Config
    plan: SearchPlan
    seconds: float

    @classmethod
    def from_budget(cls, surrogate: Surrogate, law: ScalingLaw, seconds: float, *overrides: str) -> "Scenario":
        config, corpus = load_config(["auto", "data.corpus=unused", *overrides]), surrogate.corpus
        # The simulation leaves out the stages after the final training, and the worker's first initialization.
        other_seconds = sum(estimate_later_stages(config, OVERHEADS, {}, corpus).values())
        other_seconds += OVERHEADS.estimate_init_seconds(corpus.vocab_size, 1)
        config = config.model_copy(update={"minutes": (seconds + other_seconds) / 60})
        plan = build_plan(config, OVERHEADS, {0: corpus}, 0.0, 1, law)
        return cls(surrogate, plan.apply_to_config(config), plan, seconds)

    def replay_search(self, seed: int, searcher_class: type[TrialSearcher] = TrialSearcher) -> float:
        """Return the final loss of the product's searcher, pruner and forecaster."""
        config, forecaster = self.config.model_copy(update={"seed": seed}), self.plan.forecaster
        simulation, records, trials = Simulation(self.surrogate, config, self.seconds, seed), dict[str, RunRecord](), {}
        searcher = searcher_class(config, records, math.inf, prior_sampler=PriorSampler(config, self.plan))
        pruner = Pruner(config.search.prune_after, _EVALUATION_COUNT, [])
        search_seconds = self.seconds - self.plan.stage_seconds["final"]
        deadline = search_seconds if self.config.search.trials < SAMPLER_TRIAL_COUNT else math.inf
        while simulation.elapsed_seconds < deadline and isinstance(suggestion := searcher.suggest("id"), dict):
            name, trial = suggestion["name"], simulation.start_trial(suggestion["params"])
            points, status = list[MetricPoint](), RunStatus.FINISHED
            for rung in list_rungs(config.search.prune_after, _EVALUATION_COUNT):
                loss = simulation.train_until(trial, self.plan.trial_seconds * rung / _EVALUATION_COUNT)
                metrics = {"val_loss": loss, "tokens_per_second": self.surrogate.get_speed(trial.params)}
                prediction = forecaster.predict_from_trial(trial.params, round(trial.tokens), metrics)
                points.append(point := MetricPoint(0, 1, rung / _EVALUATION_COUNT, {PREDICTED_LOSS: prediction}))
                result = build_tune_result(point.metrics, point.progress, _EVALUATION_COUNT)
                if pruner.decide_pruning(name, result) == TrialScheduler.STOP and point.progress < 1:
                    status = RunStatus.PRUNED
                    break
            record = RunRecord(name, Stage.TRIAL, trial.params, status=status, best_score=loss, points=tuple(points))
            record = replace(record, tokens=1, progress=point.progress, predicted_loss=prediction)
            records[name], trials[name] = extrapolate_prediction(record, records.values()), trial
            searcher.on_trial_complete("id")
        if deadline == math.inf:  # The samplers are compared after equally many trials, and not charged for them.
            simulation.elapsed_seconds = search_seconds
        best = trials[min(records.values(), key=lambda record: record.rank_score).name]
        forecast = forecaster.predict_final(best.params, self.surrogate.get_speed(best.params))
        return simulation.finish(best, forecast.tokens if forecast.is_data_limited else math.inf)

    def find_best_known_loss(self) -> float:
        """Return the lowest recorded loss of a setting that trained for the whole time."""
        runs = (run for sample in self.surrogate.samples for run in sample["runs"] if run["seconds"] == self.seconds)
        return min(run["final"][-1][1] or math.inf for run in runs)


@cache
def measure_peer_loss(surrogate: Surrogate, peer: str, seconds: float) -> float:
    """Choose the peer's variant and its division of the time on other seeds than those that are reported."""
    config = load_config(["auto", "data.corpus=unused"])

    @cache
    def measure_loss(run_tuner: Tuner, division: TimeDivision, seed: int) -> float:
        return run_tuner(Simulation(surrogate, config, seconds, seed), division)

    def measure_mean_loss(variant: tuple[Tuner, TimeDivision], seeds: range) -> float:
        return statistics.mean(measure_loss(*variant, seed) for seed in seeds)

    variants = list(itertools.product(PEERS[peer], TIME_DIVISIONS))
    for seed_count, kept_count in _SELECTION_ROUNDS:
        seeds = range(SEED_COUNT, SEED_COUNT + seed_count)
        variants = sorted(variants, key=partial(measure_mean_loss, seeds=seeds))[:kept_count]
    loss = measure_mean_loss(variants[0], range(SEED_COUNT))
    print(f"{surrogate.samples[0]['corpus']}, {seconds:g} s: {peer} has loss {loss:.3f}, {variants[0][1]}", flush=True)
    return loss


def find_time_ratio(scenario: Scenario, peer: str, target_loss: float) -> tuple[float, bool]:
    """Return the peer's time to `target_loss` over ours, and whether that is only a lower bound.

    Beyond twice the longest recorded budget, the surrogate would only extrapolate.
    """
    measure_loss = partial(measure_peer_loss, scenario.surrogate, peer)
    seconds = 2.0 * scenario.surrogate.max_seconds
    if measure_loss(seconds) > target_loss:
        return seconds / scenario.seconds, True
    while measure_loss(seconds) <= target_loss:
        seconds /= 2
    exponent = np.interp(target_loss, [measure_loss(2 * seconds), measure_loss(seconds)], [1, 0])
    return seconds * 2 ** float(exponent) / scenario.seconds, False


def compare_samplers(surrogate: Surrogate, law: ScalingLaw, seconds: float) -> list[float]:
    """Return each seed's final loss with random draws, less that with TPE."""
    scenario = Scenario.from_budget(surrogate, law, seconds, f"search.trials={SAMPLER_TRIAL_COUNT}")
    scenario = replace(scenario, plan=replace(scenario.plan, trial_seconds=seconds / 16))
    return [scenario.replay_search(seed, RandomSearcher) - scenario.replay_search(seed) for seed in range(SEED_COUNT)]


def replay_corpus(corpus: str) -> dict[str, list[float]]:
    """Return each peer's time ratio at each budget."""
    samples, ratios = load_samples(), {peer: list[float]() for peer in PEERS}
    surrogate = Surrogate([sample for sample in samples if sample["corpus"] == corpus])
    law = fit_law([sample for sample in samples if sample["corpus"] != corpus])
    correlation, error = surrogate.validation_scores
    print(f"{corpus}: the surrogate's held-out correlation is {correlation:.2f}, and its error {error:.3f}", flush=True)
    for seconds in BUDGET_SECONDS:
        scenario, label = Scenario.from_budget(surrogate, law, seconds), f"{corpus}, {seconds} s"
        loss = statistics.mean(map(scenario.replay_search, range(SEED_COUNT)))
        print(f"{label}: loss {loss:.3f}, best known {scenario.find_best_known_loss():.3f}")
        print(f"{label}: starts at {scenario.plan.first_points[0]}, dropout {scenario.plan.dropout}", flush=True)
        for peer in PEERS:
            ratio, is_lower_bound = find_time_ratio(scenario, peer, loss)
            ratios[peer].append(ratio)
            print(f"{label}: {peer} needs {'over ' * is_lower_bound}{ratio:.2g} times the time", flush=True)
    gains = compare_samplers(surrogate, law, BUDGET_SECONDS[-1])
    print(f"{corpus}: TPE's gain over random draws is {np.mean(gains):.3f} ± {stats.sem(gains):.3f}", flush=True)
    return ratios


def measure_speedups() -> dict[str, float]:
    """Return each peer's geometric mean ratio over the corpora and the budgets."""
    with override_environment({"OMP_NUM_THREADS": "1"}), ProcessPoolExecutor(len(CORPORA), SPAWN_CONTEXT) as pool:
        results = list(pool.map(replay_corpus, CORPORA))
    return {peer: statistics.geometric_mean(ratio for ratios in results for ratio in ratios[peer]) for peer in PEERS}
