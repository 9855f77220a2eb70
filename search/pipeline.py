"""The whole job: prepare the data, run the trials, train the best one further, fine-tune a tagger, and report."""

import logging
import shlex
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from stichos.data_prep.storage.paths import parse_location
from stichos.search.config.schema import Config
from stichos.search.results.summary import Summary
from stichos.search.signals import handle_stop_signals
from stichos.search.stages.data import resolve_inputs, run_data_stage
from stichos.search.stages.reopen import reopen_search
from stichos.search.stages.repair import redact_stored_search
from stichos.search.state.clock import start_clock
from stichos.search.state.locking import lock_search_directory
from stichos.search.state.reconciliation import reconcile_config
from stichos.search.state.search_directory import SearchDirectory, open_search_directory

if TYPE_CHECKING:
    from stichos.search.execution.launcher import Launcher

logger = logging.getLogger("stichos")


def run_search(
    config: Config, open_launcher: "Callable[[], AbstractContextManager[Launcher]] | None" = None
) -> Summary:
    """Run the stages that the search `config.name` has not completed. `open_launcher` defaults to Ray."""
    start_time = time.time()
    redact_stored_search(config)
    config, inputs, start_model = resolve_inputs(config)
    with lock_search_directory(config.output, config.name) as layout:
        directory = SearchDirectory(layout)
        config, inputs = reconcile_config(directory, config, inputs, start_model)
        if directory.is_finished:
            logger.info("%s has already finished", layout.root)
            return reopen_search(directory, config, inputs, start_model)

        start_clock(directory.state, directory.journal, start_time)
        if (earlier := config.search.warm_start) and directory.state.warm_start_points is None:
            open_search_directory(parse_location(earlier), "search.warm_start")
        resume_hint = f"the same command with name={shlex.quote(layout.root.name)} resumes it"
        logger.info("Search %s: if it is interrupted, %s", layout.root, resume_hint)
        with handle_stop_signals(f"Stopping the search; {resume_hint}."):
            datasets, statistics = run_data_stage(directory, config, inputs)

            # Importing Ray, torch and MLflow takes seconds, so the data is validated first.
            from stichos.search.execution.startup import open_ray_launcher

            with (open_launcher or open_ray_launcher)() as launcher:
                from stichos.search.stages.candidates import run_candidate_stage
                from stichos.search.stages.context import open_search_context
                from stichos.search.stages.final_training import run_final_stage
                from stichos.search.stages.finalize import finalize_search
                from stichos.search.stages.tagger import run_tagger_stage
                from stichos.search.stages.trials import run_trial_stage

                treebank = inputs.treebank
                with open_search_context(
                    directory, config, datasets, statistics, treebank, start_model, launcher
                ) as context:
                    best_trial = run_trial_stage(context)
                    if treebank and config.search.objective == "tagger_accuracy":
                        best_trial = run_candidate_stage(context, treebank)
                    best_run = run_final_stage(context, best_trial)
                    if treebank:
                        run_tagger_stage(context, treebank, best_run)
                    return finalize_search(context, treebank)
