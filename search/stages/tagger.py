"""The tagger stage: fine-tunes taggers from mlm/, exports the best on the dev set, and scores it on the test set."""

import logging
import math

from stichos.data_prep.storage.paths import read_json
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.execution.runners import Attempt, JobRunner
from stichos.search.layout import TAGGER_EXPORT
from stichos.search.results.tagger_scores import has_test_scores, score_tagger
from stichos.search.stages.context import SearchContext
from stichos.search.state.records import TAGGER_SEARCH_TAG, RunRecord, Stage, list_comparable_taggers
from stichos.search.tuning.tagger_search import TaggerSearch
from stichos.trainables.config import TaggerConfig
from stichos.trainables.job import FinetuneJob

logger = logging.getLogger("stichos")


def run_tagger_stage(context: SearchContext, treebank: Treebank, source: RunRecord) -> None:
    """`source` is the run whose checkpoint is in mlm/."""
    directory, layout = context.directory, context.layout
    tagger = directory.get_exported_run(TAGGER_EXPORT) or _search_taggers(context, treebank, source)
    directory.export_model(tagger, TAGGER_EXPORT)
    if not has_test_scores(tagger):
        # Scoring runs in the driver, which reserves no GPU.
        context.journal.save_record(score_tagger(tagger, layout.tagger, treebank, layout.mlm, "cpu"))


def _search_taggers(context: SearchContext, treebank: Treebank, source: RunRecord) -> RunRecord:
    search = TaggerSearch(context.config, read_json(context.layout.mlm / "config.json"), treebank)
    logger.info("Tagger: fine-tuning the checkpoint of %s on %s sentences", source.name, f"{len(treebank.train):,}")
    previous = list_comparable_taggers(context.journal.list_runs(Stage.TAGGER), source.name, search.tags)
    limit_seconds = _get_time_limit(context, source, search)
    return search.run_trials(
        lambda config: train_tagger(context, Stage.TAGGER, config, treebank, source, search.tags, limit_seconds),
        previous,
    )


def _get_time_limit(context: SearchContext, source: RunRecord, search: TaggerSearch) -> float:
    """The limit is stored, so that a resumed tagger keeps its schedule."""
    state, key = (
        context.directory.state,
        f"{source.name} {search.tags[TAGGER_SEARCH_TAG]} {context.config.tagger.trials}",
    )
    if state.plan and key not in state.tagger_limit_seconds:
        # A tagger that is added or replaced in a finished search has no time left.
        is_rerun = source.updated < (state.clock_start or 0)
        seconds = state.plan.schedule_tagger(context.config, source.params, context.get_remaining_seconds(), is_rerun)
        state.tagger_limit_seconds = {key: seconds}
        context.directory.save_state()
    return state.tagger_limit_seconds.get(key, math.inf)


def train_tagger(
    context: SearchContext,
    stage: Stage,
    config: TaggerConfig,
    treebank: Treebank,
    source: RunRecord,
    tags: dict[str, str],
    limit_seconds: float,
) -> RunRecord:
    layout, placement = context.layout, context.resources.tagger
    run = context.resume_or_create_run(stage, config.model_dump(), source, tags, {})
    job = FinetuneJob(
        config,
        treebank.train,
        treebank.dev,
        layout.mlm if stage == Stage.TAGGER else layout.get_checkpoint(source.name),
        layout.get_checkpoint(run.name),
        context.config.seed,
        device=placement.device,
        snapshot=layout.get_snapshot(run.name),
        corpus=context.get_data(source.params),
        time_limit_seconds=limit_seconds,
    )
    with context.open_recorder(stage) as recorder:
        while run.is_running:
            runner = JobRunner(job, context.launcher.wait_for_workers(lambda nodes: placement))
            context.launcher.run_attempt(Attempt(run, runner, recorder))
            run = context.journal.records[run.name]
    return run
