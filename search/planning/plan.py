"""Divides `minutes` between the trials, the final training and the tagger."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from stichos.data_prep.errors import InputError
from stichos.search.config.schema import Config, Settings
from stichos.search.config.space import Dimension, Params
from stichos.search.planning.cost import get_tokens_per_step
from stichos.search.planning.forecast import Forecaster
from stichos.search.planning.overheads import OverheadModel, get_max_tagger_seconds
from stichos.search.planning.prior import compute_prior_score, find_best_point
from stichos.search.planning.scaling_law import CorpusSize, ScalingLaw, load_scaling_law
from stichos.trainables.config import SNAPSHOT_INTERVAL_SECONDS, Budget

CANDIDATE_COUNT = 3
# Halving the training time costs about 0.2 nats, so trials must stay cheap to pay for themselves.
TRIAL_TIME_FRACTION = 0.12
# If the user sets the time or the budget of the trials.
_MAX_TRIAL_TIME_FRACTION = 0.8
_CANDIDATE_TIME_FRACTION = 0.2
# The tagger may exceed `minutes` by this fraction, since a few missing epochs cost it points of accuracy.
_TAGGER_OVERRUN_FRACTION = 0.05
_TARGET_TRIALS_PER_WORKER = 12
# A shorter trial is mostly learning-rate warmup, and its evaluations cost more than its steps.
_MIN_TRIAL_STEPS, _MIN_TRAINING_PER_EVALUATION_SECOND = 40, 8
# With ASHA's rungs at a quarter and a half, the mean trial uses this part of its budget and of its evaluations.
MEAN_TRIAL_FRACTION, _MEAN_TRIAL_EVALUATIONS = 0.6, 2
MIN_TRAINING_SECONDS = 15.0
_EVALUATION_TIME_FRACTION, MAX_FINAL_EVALUATIONS = 0.03, 12
_DROPOUT = Dimension(choice=[0.0, 0.1, 0.2])


class FinalSchedule(NamedTuple):
    budget: Budget
    evaluation_count: int


@dataclass(frozen=True)
class SearchPlan:
    """Stored in state.json, so that a resumed search ranks its trials as before."""

    forecaster: Forecaster
    overheads: OverheadModel
    first_points: list[Params]
    """The point with the lowest prior score, for each vocabulary size."""
    dropout: float
    trial_count: int
    trial_seconds: float
    stage_seconds: dict[str, float]
    """The expected duration of each stage, in order."""

    def apply_to_config(self, config: Config) -> Config:
        """Return `config` with values for the planned keys of the trials."""
        search_values = {
            "trials": max(self.trial_count, len(config.search.initial_trials)),
            "budget": Budget(minutes=self.trial_seconds / 60),
        }
        search_values = {key: value for key, value in search_values.items() if config.is_planned(f"search.{key}")}
        search_values["minutes"] = min(config.search.minutes or math.inf, self.stage_seconds["trials"] / 60)
        pretrain = config.pretrain.model_copy(update={"hidden_dropout_prob": self.dropout})
        return config.model_copy(
            update={"pretrain": pretrain, "search": config.search.model_copy(update=search_values)}
        )

    def get_seconds_after_final(self, config: Config, params: Params) -> float:
        corpus = self.forecaster.get_corpus(params)
        return sum(estimate_later_stages(config, self.overheads, params, corpus).values())

    def schedule_final(
        self,
        config: Config,
        params: Params,
        tokens_per_second: float | None,
        remaining_seconds: float,
        user_limits: Settings,
        trained_tokens: int,
    ) -> FinalSchedule:
        """Give the final training of `params` the time that the later stages do not need.

        `user_limits` are the fields of a Budget. `trained_tokens` is the total of the earlier final trainings.
        """
        overheads, vocab_size = self.overheads, self.forecaster.get_corpus(params).vocab_size
        seconds = remaining_seconds - self.get_seconds_after_final(config, params)
        evaluation_seconds = overheads.estimate_evaluation_seconds(params, vocab_size, is_sampled=False)
        save_seconds = overheads.estimate_save_seconds(params, vocab_size)
        evaluation_count = int(_EVALUATION_TIME_FRACTION * seconds / (evaluation_seconds + save_seconds))
        evaluation_count = min(max(evaluation_count, 1), MAX_FINAL_EVALUATIONS)
        # The budget's clock stops while saving, and before the last evaluation.
        seconds -= overheads.estimate_run_start_seconds(params, vocab_size) + evaluation_seconds
        seconds = max(
            seconds - save_seconds * max(evaluation_count, seconds / SNAPSHOT_INTERVAL_SECONDS),
            MIN_TRAINING_SECONDS / 3,
        )
        limits = user_limits | {"minutes": min(round(seconds / 60, 3), user_limits.get("minutes", math.inf))}
        forecast = replace(self.forecaster, final_seconds=seconds).predict_final(params, tokens_per_second)
        if forecast.is_data_limited and not (user_limits or trained_tokens or config.start_from):
            limits["tokens"] = math.ceil(forecast.tokens)
        return FinalSchedule(Budget(**limits), evaluation_count)

    def schedule_tagger(self, config: Config, params: Params, remaining_seconds: float, is_rerun: bool) -> float:
        """Return each tagger's time limit. It keeps half of its planned time, or all if `is_rerun`, however late."""
        assert config.minutes
        corpus = self.forecaster.get_corpus(params)
        stages = estimate_later_stages(config, self.overheads, params, corpus)
        start_seconds = config.tagger.trials * self.overheads.estimate_tagger_start_seconds(corpus.vocab_size)
        seconds = remaining_seconds + _TAGGER_OVERRUN_FRACTION * config.minutes * 60 - stages["report"]
        seconds = min(seconds, config.minutes * 60) - start_seconds
        return max(seconds, (stages["tagger"] - start_seconds) * (1 if is_rerun else 0.5)) / config.tagger.trials


def build_plan(
    config: Config,
    overheads: OverheadModel,
    corpora: dict[int, CorpusSize],
    elapsed_seconds: float,
    worker_count: int,
    law: ScalingLaw | None = None,
) -> SearchPlan:
    """`worker_count` trials can run at once. Raises InputError if `config.minutes` leaves no time to train."""
    assert config.minutes
    total_seconds = config.minutes * 60
    max_tokens = None
    if not config.is_planned("final.budget"):
        max_tokens = config.final.budget.get_token_limit(min(corpus.train_tokens for corpus in corpora.values()))
    forecaster = Forecaster(
        overheads.cost_model,
        corpora,
        total_seconds / 2,
        None if max_tokens == math.inf else max_tokens,
        law or load_scaling_law(),
    )
    # The later stages depend on the model's size, which depends on the time that they leave.
    for _ in range(2):
        points = _find_first_points(config, forecaster, overheads)
        params = config.resolve_params(points[-1])
        corpus = forecaster.get_corpus(params)
        stage_seconds = _divide_time(config, overheads, params, corpus, elapsed_seconds, len(corpora))
        forecaster = replace(forecaster, final_seconds=max(stage_seconds["final"], MIN_TRAINING_SECONDS))
    if stage_seconds["final"] < MIN_TRAINING_SECONDS:
        raise make_time_error(config, _find_min_seconds(config, overheads, params, corpus, elapsed_seconds))

    vocab_size, step_seconds = corpus.vocab_size, get_tokens_per_step(params) / forecaster.predict_speed(params)
    evaluation_seconds = overheads.estimate_evaluation_seconds(params, vocab_size, is_sampled=True)
    evaluation_seconds *= 1 + 4 * config.compares_word_loss
    fixed_seconds = overheads.estimate_run_start_seconds(params, vocab_size)
    fixed_seconds += _MEAN_TRIAL_EVALUATIONS * overheads.estimate_save_seconds(params, vocab_size) + evaluation_seconds
    worker_seconds = max(1.0, stage_seconds["trials"] - overheads.estimate_init_seconds(vocab_size, len(corpora)))
    if config.is_planned("search.trials"):
        min_seconds = max(_MIN_TRIAL_STEPS * step_seconds, _MIN_TRAINING_PER_EVALUATION_SECOND * evaluation_seconds)
        trial_seconds = max(min_seconds, worker_seconds / _TARGET_TRIALS_PER_WORKER / MEAN_TRIAL_FRACTION)
        trial_seconds = min(trial_seconds, worker_seconds / len(corpora))
        per_worker = int(worker_seconds / (MEAN_TRIAL_FRACTION * trial_seconds + fixed_seconds))
        trial_count = max(len(corpora), worker_count * max(per_worker, 1))
    else:
        trial_count = config.search.trials
        seconds_per_trial = worker_seconds / math.ceil(trial_count / worker_count)
        trial_seconds = min(max((seconds_per_trial - fixed_seconds) / MEAN_TRIAL_FRACTION, 1.0), worker_seconds)
    points = [{name: point[name] for name in config.search.space} for point in points]
    return SearchPlan(
        forecaster, overheads, points, params["hidden_dropout_prob"], trial_count, trial_seconds, stage_seconds
    )


def make_time_error(config: Config, min_seconds: float) -> InputError:
    # The margin covers the variation of the startup time.
    min_minutes = math.ceil(min_seconds * 1.15 / 6) / 10
    return InputError(
        f"minutes={config.minutes:g} is too short for this corpus and hardware. Set minutes={min_minutes:g} or more."
    )


def _find_first_points(config: Config, forecaster: Forecaster, overheads: OverheadModel) -> list[Params]:
    space = dict(config.search.space)
    if config.is_planned("pretrain.hidden_dropout_prob"):
        space["hidden_dropout_prob"] = _DROPOUT
    spaces = [space | {"vocab_size": Dimension(choice=[size])} for size in config.searched_vocab_sizes] or [space]
    return [find_best_point(space, partial(compute_prior_score, config, forecaster, overheads)) for space in spaces]


def _divide_time(
    config: Config,
    overheads: OverheadModel,
    params: Params,
    corpus: CorpusSize,
    elapsed_seconds: float,
    corpus_count: int,
) -> dict[str, float]:
    assert config.minutes
    later_stages = estimate_later_stages(config, overheads, params, corpus)
    seconds = config.minutes * 60 - elapsed_seconds - sum(later_stages.values())
    trial_seconds = overheads.estimate_init_seconds(corpus.vocab_size, corpus_count)
    if config.search.method != "none":
        trial_seconds += TRIAL_TIME_FRACTION * seconds * corpus_count**0.5
        if config.search.minutes or not config.is_planned("search.budget"):
            trial_seconds = min(60 * (config.search.minutes or math.inf), _MAX_TRIAL_TIME_FRACTION * seconds)
    stages = {"startup": elapsed_seconds, "trials": trial_seconds}
    if config.search.objective == "tagger_accuracy":
        full_seconds = overheads.estimate_tagger_seconds(config, params, corpus.vocab_size)
        candidate_count = max(CANDIDATE_COUNT, corpus_count)
        stages["candidates"] = min(_CANDIDATE_TIME_FRACTION * seconds, candidate_count * full_seconds)
        stages["candidates"] += candidate_count * overheads.estimate_tagger_start_seconds(corpus.vocab_size)
    return stages | {"final": seconds - trial_seconds - stages.get("candidates", 0)} | later_stages


def estimate_later_stages(
    config: Config, overheads: OverheadModel, params: Params, corpus: CorpusSize
) -> dict[str, float]:
    stages = {"export": overheads.estimate_export_seconds(corpus.vocab_size, corpus.train_tokens)}
    if overheads.treebank:
        count, start_seconds = config.tagger.trials, overheads.estimate_tagger_start_seconds(corpus.vocab_size)
        seconds = count * overheads.estimate_tagger_seconds(config, params, corpus.vocab_size)
        stages["tagger"] = count * start_seconds + min(seconds, get_max_tagger_seconds(config))
    return stages | {"report": overheads.estimate_report_seconds()}


def _find_min_seconds(
    config: Config, overheads: OverheadModel, params: Params, corpus: CorpusSize, elapsed_seconds: float
) -> float:
    corpus_count, seconds = len(config.searched_vocab_sizes) or 1, elapsed_seconds
    while True:
        longer = config.model_copy(update={"minutes": (seconds := seconds * 1.02 + 1) / 60})
        if (
            _divide_time(longer, overheads, params, corpus, elapsed_seconds, corpus_count)["final"]
            >= MIN_TRAINING_SECONDS
        ):
            return seconds
