"""The final stage: trains the best trial further, and exports the best checkpoint to mlm/."""

import logging
from dataclasses import replace
from functools import partial

from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.search.config.schema import flatten_dict
from stichos.search.config.space import Params
from stichos.search.execution.placement import Placement
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.runners import Attempt, JobRunner
from stichos.search.layout import MLM_EXPORT
from stichos.search.planning.plan import MAX_FINAL_EVALUATIONS
from stichos.search.stages.context import SearchContext
from stichos.search.stages.planning import compute_remaining_limits
from stichos.search.state.records import CONTINUATION_TAG, RunRecord, Stage, list_lineage
from stichos.search.state.retention import select_export_run
from stichos.trainables.config import Budget
from stichos.trainables.mlm.evaluation import analyze_mlm_errors

logger = logging.getLogger("stichos")


def run_final_stage(context: SearchContext, best_trial: RunRecord) -> RunRecord:
    """Return the exported run: the best of `best_trial` and the final trainings."""
    journal, mlm_directory = context.journal, context.layout.mlm
    while source := find_final_source(context, best_trial):
        with context.open_recorder(Stage.FINAL) as recorder:
            context.launcher.run_attempt(start_final_attempt(context, source, _place_final(context, source), recorder))
    best_run = select_export_run(journal, context.directory.state)
    assert best_run
    context.directory.export_model(best_run, MLM_EXPORT)
    data = context.get_data(best_run.params)
    TrainingIndex(mlm_directory).write_index(data, context.start_model)
    if "word_loss" in (best_run.scores or {}):
        return best_run
    analysis = analyze_mlm_errors(mlm_directory, data, context.config.validation_length)
    return journal.save_record(replace(best_run, scores=dict(analysis)))


def find_final_source(context: SearchContext, best_trial: RunRecord) -> RunRecord | None:
    """Return the run that a final training must start from, or None if the stage's training is complete."""
    if best_trial.name not in (final.source for final in context.journal.list_completed_finals()):
        return best_trial
    return select_export_run(context.journal, context.directory.state) if context.directory.needs_continuation else None


def _place_final(context: SearchContext, source: RunRecord) -> Placement:
    return context.launcher.wait_for_workers(
        partial(context.resources.place_final_training, source.params["batch_size"])
    )


def start_final_attempt(context: SearchContext, source: RunRecord, placement: Placement, recorder: Recorder) -> Attempt:
    """Create or resume the final training that starts from the checkpoint of `source`."""
    directory, config = context.directory, context.config
    trial, *earlier_finals = list_lineage(context.journal.records, source)
    checkpoint = directory.require_checkpoint(source)
    workers = f"{placement.worker_count} Ray Train workers" if placement.worker_count > 1 else "one worker"
    logger.info("Final training: %s on %s", source.name, workers)

    params = dict(trial.params)
    if not config.is_planned("final.budget"):
        params |= flatten_dict(config.final.budget.model_dump(), "budget.")
    if config.data.author:
        params["author_share"] = config.final.author_share
    # If `minutes` was raised, an open run first ends on its own schedule.
    open_runs = (run for run in context.journal.list_runs(Stage.FINAL) if run.is_running and config.minutes)
    count = next((run.continuation_index for run in open_runs), directory.state.continuation_count)
    extra_params = {"workers": placement.worker_count} | _schedule_training(context, trial, earlier_finals)
    run = context.resume_or_create_run(
        Stage.FINAL, params, source, {CONTINUATION_TAG: str(count)} if count else {}, extra_params
    )
    limits = {name: run.params.get(f"limit.{name}") for name in Budget.model_fields}
    job = replace(
        context.build_pretrain_job(
            trial.params, Budget(**limits) if any(limits.values()) else config.final.budget, run.name
        ),
        start_from=checkpoint,
        is_final=True,
        continuation_index=count,
        author_share=config.final.author_share,
        evaluations=run.params.get("evaluations", MAX_FINAL_EVALUATIONS),
    )
    return Attempt(run, JobRunner(job, placement), recorder)


def _schedule_training(context: SearchContext, trial: RunRecord, earlier_finals: list[RunRecord]) -> Params:
    """Return the limits that replace `final.budget`. The run stores them, so that it resumes on the same schedule."""
    config, plan = context.config, context.directory.state.plan
    limits = compute_remaining_limits(config, earlier_finals, context.get_data(trial.params))
    limits = {name: max(limit, 1 if name == "tokens" else 1e-9) for name, limit in limits.items()}
    trained_tokens = sum(final.tokens for final in earlier_finals)
    if not plan:
        return flatten_dict(limits, "limit.") if earlier_finals else {}
    speed = None if config.search.method == "none" else trial.tokens_per_second
    schedule = plan.schedule_final(config, trial.params, speed, context.get_remaining_seconds(), limits, trained_tokens)
    return flatten_dict(schedule.budget.model_dump(exclude_none=True), "limit.") | {
        "evaluations": schedule.evaluation_count
    }
