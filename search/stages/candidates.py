"""The candidate stage of `search.objective=tagger_accuracy`: fine-tunes the leading trials, and picks one on dev."""

import logging
import math

from stichos.data_prep.storage.paths import read_json
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.stages.context import SearchContext
from stichos.search.stages.tagger import train_tagger
from stichos.search.state.records import RunRecord, Stage
from stichos.search.state.retention import list_top_trials
from stichos.search.tuning.tagger_search import TaggerSearch

logger = logging.getLogger("stichos")


def run_candidate_stage(context: SearchContext, treebank: Treebank) -> RunRecord:
    """Return the trial whose tagger has the highest dev accuracy, or the best by loss if all of them fail."""
    journal, plan = context.journal, context.directory.state.plan
    trials, limit_seconds = list_top_trials(journal), math.inf
    if plan:
        start_seconds = plan.overheads.estimate_tagger_start_seconds(context.data.manifest.vocab_size)
        limit_seconds = max(1.0, plan.stage_seconds["candidates"] / len(trials) - start_seconds)
    for trial in trials:
        if any(run.source == trial.name and run.is_finished_or_failed for run in journal.list_runs(Stage.CANDIDATE)):
            continue
        logger.info("Candidates: fine-tuning the checkpoint of %s", trial.name)
        model_config = read_json(context.directory.require_checkpoint(trial) / "config.json")
        config = TaggerSearch(context.config, model_config, treebank).base_config
        train_tagger(context, Stage.CANDIDATE, config, treebank, trial, {}, limit_seconds)
    best_trial = context.directory.best_trial
    assert best_trial
    return best_trial
