"""`stichos plan`: what a search would do and cost on this hardware. It trains nothing, and creates no search."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.estimate import DatasetEstimate
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.search.config.schema import Config
from stichos.search.config.space import Params
from stichos.search.layout import DATA_CACHE_DIRECTORY
from stichos.search.planning.cost import count_parameters
from stichos.search.planning.forecast import Forecaster
from stichos.search.planning.overheads import OverheadModel, estimate_worker_bytes
from stichos.search.planning.plan import MEAN_TRIAL_FRACTION, build_plan, estimate_later_stages
from stichos.search.planning.prior import sample_points
from stichos.search.planning.scaling_law import CorpusSize
from stichos.search.results.preview import Preview
from stichos.search.stages.data import resize_vocabulary, resolve_inputs
from stichos.trainables.config import Budget

if TYPE_CHECKING:
    from stichos.search.execution.launcher import Launcher

# A larger corpus that is not in the cache is only counted.
_MAX_PREPARED_WORDS = 1_000_000
_UNIGRAM_LOSS_PER_LOG_VOCAB_SIZE = 0.75
_SAMPLE_COUNT = 101
# The best trial's checkpoint, the two exports and their copies in MLflow.
_STORED_MODEL_COUNT = 5
_DATA_BYTES_PER_TOKEN, _REPORT_BYTES = 12, 15e6


def preview_search(
    config: Config, open_launcher: "Callable[[], AbstractContextManager[Launcher]] | None" = None
) -> Preview:
    start_time = time.monotonic()
    config, inputs, _ = resolve_inputs(config)

    from stichos.search.execution.startup import open_ray_launcher
    from stichos.search.stages.planning import measure_overheads

    corpora, estimate = _measure_corpora(config, inputs)
    with (open_launcher or open_ray_launcher)() as launcher:
        resources, device = launcher.plan_search(config, None)
        overheads = measure_overheads(config, corpora, inputs.treebank, launcher, resources)
    # The search repeats this command's work, except for reading a corpus that it then prepares.
    startup_seconds = time.monotonic() - start_time + (estimate.preparation_seconds if estimate else 0)

    plan = (
        build_plan(config, overheads, corpora, startup_seconds, resources.concurrent_trials) if config.minutes else None
    )
    config = plan.apply_to_config(config) if plan else config
    forecaster = plan.forecaster if plan else Forecaster(overheads.cost_model, corpora, math.inf)
    points = sample_points(config.search.space, _SAMPLE_COUNT, np.random.default_rng(0))
    samples = sorted(map(config.resolve_params, points), key=forecaster.predict_speed)
    params = config.resolve_params(plan.first_points[-1]) if plan else samples[len(samples) // 2]
    corpus, speed = forecaster.get_corpus(params), forecaster.predict_speed(params)
    if plan:
        stage_seconds, tokens = plan.stage_seconds, forecaster.predict_final(params).tokens
    else:
        stage_seconds = _estimate_stages(config, overheads, forecaster, samples, resources.concurrent_trials)
        stage_seconds, tokens = {"startup": startup_seconds} | stage_seconds, stage_seconds["final"] * speed
    parameter_count = count_parameters(params, corpus.vocab_size)
    return Preview(
        device=device,
        trials=config.search.trials,
        concurrent_trials=min(resources.concurrent_trials, config.search.trials),
        trial_budget=config.search.budget.model_dump(exclude_none=True),
        searched=list(config.search.space),
        params=params,
        vocab_size=corpus.vocab_size,
        parameter_count=parameter_count,
        parameter_count_range=[_count_extreme_parameters(config, forecaster, select) for select in (min, max)],
        corpus_tokens=corpus.train_tokens,
        is_corpus_estimated=bool(estimate),
        tokens=round(tokens),
        epochs=tokens / corpus.train_tokens,
        worker_memory_bytes=round(estimate_worker_bytes(params if plan else samples[0], corpus.vocab_size)),
        disk_bytes=_estimate_disk_bytes(parameter_count, corpora, resources.concurrent_trials),
        stage_seconds=stage_seconds,
    )


def _measure_corpora(config: Config, inputs: DataInputs) -> tuple[dict[int, CorpusSize], DatasetEstimate | None]:
    from stichos.search.stages.planning import measure_corpus

    cache = config.output / DATA_CACHE_DIRECTORY
    variants = {size: resize_vocabulary(inputs, size) for size in config.searched_vocab_sizes} or {0: inputs}
    if not all(PreparedData(cache / variant.compute_fingerprint()).is_complete for variant in variants.values()):
        estimate = DatasetEstimate.from_inputs(inputs)
        if estimate.word_count * len(variants) > _MAX_PREPARED_WORDS:
            corpora = {key: _estimate_corpus(estimate, variant) for key, variant in variants.items()}
            return corpora, replace(estimate, preparation_seconds=estimate.preparation_seconds * len(variants))
    return {key: measure_corpus(prepare_data(variant, cache), config) for key, variant in variants.items()}, None


def _estimate_corpus(estimate: DatasetEstimate, inputs: DataInputs) -> CorpusSize:
    max_size = inputs.config.vocab_size
    vocab_size = estimate.estimate_vocab_size(max_size)
    return CorpusSize(
        vocab_size, estimate.estimate_token_count(max_size), _UNIGRAM_LOSS_PER_LOG_VOCAB_SIZE * math.log(vocab_size)
    )


def _estimate_stages(
    config: Config, overheads: OverheadModel, forecaster: Forecaster, samples: list[Params], worker_count: int
) -> dict[str, float]:
    """Estimate a search with budgets. `samples` are from its space, sorted by speed."""

    def estimate_seconds(params: Params, budget: Budget) -> float:
        tokens = budget.get_token_limit(forecaster.get_corpus(params).train_tokens)
        return min(tokens / forecaster.predict_speed(params), 60 * (budget.minutes or math.inf))

    search, median = config.search, samples[len(samples) // 2]
    trial_seconds = float(np.mean([estimate_seconds(params, search.budget) for params in samples]))
    trial_seconds *= math.ceil(search.trials / worker_count) * max(search.prune_after, MEAN_TRIAL_FRACTION)
    return {
        "trials": min(trial_seconds, 60 * (search.minutes or math.inf)),
        "final": estimate_seconds(median, config.final.budget),
        **estimate_later_stages(config, overheads, median, forecaster.get_corpus(median)),
    }


def _count_extreme_parameters(config: Config, forecaster: Forecaster, select: Callable[..., float]) -> int:
    sizes = ("num_hidden_layers", "hidden_size", "vocab_size")
    space = config.search.space
    params = config.resolve_params({name: select(space[name].list_values(name, 2)) for name in sizes if name in space})
    return count_parameters(params, forecaster.get_corpus(params).vocab_size)


def _estimate_disk_bytes(parameter_count: int, corpora: dict[int, CorpusSize], worker_count: int) -> int:
    """At the peak, each worker also has a checkpoint and a snapshot, which is about four times as large."""
    data_bytes = _DATA_BYTES_PER_TOKEN * sum(corpus.train_tokens for corpus in corpora.values())
    return round(4 * parameter_count * (_STORED_MODEL_COUNT + 5 * worker_count) + data_bytes + _REPORT_BYTES)
