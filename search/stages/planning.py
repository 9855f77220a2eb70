"""The planning stage of a search within `minutes`: measures the hardware, and divides the time."""

import logging
from dataclasses import replace
from functools import partial

from stichos.dashboards.formatting import format_duration
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.errors import InputError
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.schema import Config, Settings
from stichos.search.execution.launcher import Launcher
from stichos.search.execution.placement import ResourcePlan
from stichos.search.planning.calibration import measure_cost_model
from stichos.search.planning.overheads import OverheadModel, TreebankSize, estimate_host_factor
from stichos.search.planning.plan import MIN_TRAINING_SECONDS, build_plan, make_time_error
from stichos.search.planning.scaling_law import CorpusSize
from stichos.search.state.clock import get_elapsed_seconds
from stichos.search.state.records import RunRecord, Stage, list_lineage
from stichos.search.state.retention import select_export_run
from stichos.search.state.search_directory import SearchDirectory
from stichos.trainables.data.token_statistics import compute_unigram_loss
from stichos.trainables.mlm.timing import measure_step_seconds

logger = logging.getLogger("stichos")


def run_planning_stage(
    directory: SearchDirectory,
    config: Config,
    datasets: dict[int, PreparedData],
    treebank: Treebank | None,
    launcher: Launcher,
    resources: ResourcePlan,
) -> Config:
    """Return `config` with the planned values. Raises InputError if too little time or budget is left."""
    state, journal = directory.state, directory.journal
    is_final_open = any(final.is_running for final in journal.list_runs(Stage.FINAL))
    source = select_export_run(journal, state) if directory.needs_continuation and not is_final_open else None
    if source:
        data, finals = datasets[source.params.get("vocab_size", 0)], list_lineage(journal.records, source)[1:]
        for name, limit in compute_remaining_limits(config, finals, data).items():
            if limit <= 0:
                value = getattr(config.final.budget, name)
                raise InputError(
                    f"final.budget.{name}={value:g} is used up, so training cannot continue. Raise it too."
                )
    if not config.minutes:
        return config
    if not state.plan:
        corpora = {key: measure_corpus(data, config) for key, data in datasets.items()}
        overheads = measure_overheads(config, corpora, treebank, launcher, resources)
        state.plan = build_plan(config, overheads, corpora, get_elapsed_seconds(state), resources.concurrent_trials)
        stages = (f"{stage} {format_duration(seconds)}" for stage, seconds in state.plan.stage_seconds.items())
        logger.info("Plan: %s", ", ".join(stages))
    state.plan = replace(state.plan, overheads=replace(state.plan.overheads, treebank=count_treebank_words(treebank)))
    # A search that resumes under its planned time is never refused, however little of that is left.
    is_shortened = config.minutes * 60 < sum(state.plan.stage_seconds.values()) - 1 and not journal.list_runs(
        Stage.FINAL
    )
    if source or is_shortened:
        params = source.params if source else config.resolve_params(state.plan.first_points[-1])
        min_seconds = (
            get_elapsed_seconds(state) + MIN_TRAINING_SECONDS + state.plan.get_seconds_after_final(config, params)
        )
        if min_seconds > config.minutes * 60:
            raise make_time_error(config, min_seconds)
    return state.plan.apply_to_config(config)


def compute_remaining_limits(config: Config, earlier_finals: list[RunRecord], data: PreparedData) -> Settings:
    """Return the limits that the user set in `final.budget`, less what `earlier_finals` used."""
    limits = {} if config.is_planned("final.budget") else config.final.budget.model_dump(exclude_none=True)
    tokens, seconds = sum(final.tokens for final in earlier_finals), sum(final.seconds for final in earlier_finals)
    spent = {"tokens": tokens, "epochs": tokens / data.manifest.train_tokens, "minutes": seconds / 60}
    return {name: limit - spent[name] for name, limit in limits.items()}


def measure_corpus(data: PreparedData, config: Config) -> CorpusSize:
    unigram_loss = compute_unigram_loss(data, config.validation_length)
    return CorpusSize(data.manifest.vocab_size, data.manifest.train_tokens, unigram_loss)


def measure_overheads(
    config: Config,
    corpora: dict[int, CorpusSize],
    treebank: Treebank | None,
    launcher: Launcher,
    resources: ResourcePlan,
) -> OverheadModel:
    vocab_size = max(corpus.vocab_size for corpus in corpora.values())
    time_step = partial(measure_step_seconds, device_name=resources.trial.device)
    cost_model = launcher.call_on_worker(partial(measure_cost_model, config, vocab_size, time_step), resources.trial)
    host_factor = estimate_host_factor(cost_model, resources.trial.cpus, has_gpu=bool(resources.trial.gpus))
    return OverheadModel(cost_model, host_factor, count_treebank_words(treebank))


def count_treebank_words(treebank: Treebank | None) -> TreebankSize | None:
    splits = (treebank.train, treebank.dev, treebank.test) if treebank else ()
    return TreebankSize(*(sum(len(sentence.words) for sentence in split) for split in splits)) if splits else None
