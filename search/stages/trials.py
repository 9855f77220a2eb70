"""The trial stage: pretrains one model per sampled setting, with pruning."""

import logging
import math
import time
from contextlib import ExitStack
from dataclasses import replace

from stichos.data_prep.errors import InputError
from stichos.data_prep.storage.paths import parse_location
from stichos.search.execution.progress import format_remaining
from stichos.search.execution.runners import Attempt, TrialRunner
from stichos.search.results.summary import write_trials_table
from stichos.search.stages.context import SearchContext
from stichos.search.stages.final_training import find_final_source, start_final_attempt
from stichos.search.stages.warm_start import run_warm_start
from stichos.search.state.records import RunRecord, RunStatus, Stage, list_own_trials
from stichos.search.state.search_directory import SearchDirectory, open_search_directory
from stichos.search.tuning.prior_sampler import PriorSampler
from stichos.search.tuning.scheduler import Pruner, list_rungs
from stichos.search.tuning.searcher import TrialSearcher

logger = logging.getLogger("stichos")


def run_trial_stage(context: SearchContext) -> RunRecord:
    """Return the best trial."""
    directory = context.directory
    if not directory.state.has_searched:
        _run_trials(context)
        _end_trials(directory)
    if not (best_trial := directory.best_trial):
        trials = context.journal.list_runs(Stage.TRIAL)
        reasons = " or ".join(sorted({str(trial.reason) for trial in trials if trial.status == RunStatus.FAILED}))
        raise InputError(f"search.space: every trial failed ({reasons}). Lower the learning rate or the model size.")
    context.tracker.flush()
    write_trials_table(directory, context.tracker.exporter.get_run_id)
    return best_trial


def _end_trials(directory: SearchDirectory) -> None:
    directory.state.has_searched = True
    directory.save_state()


def _run_trials(context: SearchContext) -> None:
    config, search, journal, state = context.config, context.config.search, context.journal, context.directory.state
    if search.warm_start and state.warm_start_points is None:
        source = open_search_directory(parse_location(search.warm_start), "search.warm_start")
        state.warm_start_points = run_warm_start(context, source)
        context.directory.save_state()
    previous, concurrency = journal.list_runs(Stage.TRIAL), context.resources.concurrent_trials
    ended_count = sum(not trial.is_running for trial in list_own_trials(previous))
    resume_note = f", of which {ended_count} have ended" if ended_count else ""
    logger.info("Search: up to %d trials%s, %d at a time", search.trials, resume_note, concurrency)
    # Node startup does not count against the deadline.
    placement = context.launcher.wait_for_workers(lambda nodes: context.resources.trial)
    start_time = time.time() - (journal.get_stage_seconds(Stage.TRIAL) - state.seconds_before_extension)
    deadline = start_time + (search.minutes or math.inf) * 60

    job = context.build_pretrain_job({"vocab_size": max(context.datasets)}, search.budget, Stage.TRIAL)
    job = replace(job, rungs=list_rungs(search.prune_after, job.evaluations), start_from=context.start_model)
    job = replace(job, has_optional_evaluations=not state.plan, is_validation_sampled=bool(state.plan))
    forecaster = context.forecaster if search.method != "none" else None
    runner = TrialRunner(job, placement, context.layout, context.datasets, forecaster)
    prior_sampler = PriorSampler(config, state.plan) if state.plan and context.forecaster else None
    searcher = TrialSearcher(
        config, journal.records, runner.failure_loss, deadline, state.warm_start_points or (), prior_sampler
    )
    pruner = Pruner(search.prune_after, job.evaluations, previous)

    def describe_remaining(run: RunRecord) -> str:
        trials = list_own_trials(journal.list_runs(Stage.TRIAL))
        done = sum(trial.progress if trial.is_running else 1 for trial in trials)
        seconds = (time.time() - start_time) * (search.trials / done - 1) if done else math.inf
        seconds = min(seconds, deadline - time.time())
        return format_remaining(seconds, "in the trials") if math.isfinite(seconds) else ""

    with ExitStack() as displays:

        def start_final_training() -> Attempt | None:
            """Start the final training on the last trial's worker, if it needs the same resources."""
            displays.close()
            _end_trials(context.directory)
            best_trial = context.directory.best_trial
            source = find_final_source(context, best_trial) if best_trial else None
            if not source or search.objective == "tagger_accuracy" or not context.resources.final_uses_trial_placement:
                return None
            recorder = displays.enter_context(context.open_recorder(Stage.FINAL))
            return start_final_attempt(context, source, placement, recorder)

        recorder = displays.enter_context(context.open_recorder(Stage.TRIAL, list(search.space), describe_remaining))
        context.launcher.run_trials(runner, searcher, pruner, concurrency, recorder, start_final_training)
