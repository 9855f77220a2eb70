"""The code that a Tune actor runs: a pretraining trial, or the single job of a later stage."""

import math
import time
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.search.config.space import Params
from stichos.search.execution.failures import PlacementTimeoutError
from stichos.search.execution.placement import Placement
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.system_metrics import add_system_metrics
from stichos.search.execution.train_launcher import pretrain_on_workers
from stichos.search.layout import SearchLayout
from stichos.search.planning.forecast import PREDICTED_LOSS, Forecaster
from stichos.search.state.records import RunRecord, Stage, format_run_name
from stichos.search.tuning.scheduler import build_tune_result
from stichos.trainables.config import PretrainConfig
from stichos.trainables.job import FinetuneJob, PretrainJob, Report
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.tagging.finetune import run_finetuning

Reports = Generator[Report, None, None]


@dataclass(frozen=True)
class TrialRunner:
    job_template: PretrainJob
    placement: Placement
    layout: SearchLayout
    data_by_vocab_size: Mapping[int, PreparedData] = field(default_factory=dict)
    forecaster: Forecaster | None = None

    @property
    def failure_loss(self) -> float:
        """Twice the loss of a uniform prediction. TPE ignores a trial without a loss, and keeps sampling near it."""
        manifest = self.job_template.data.manifest
        tokens_per_unit = manifest.train_tokens / manifest.train_words if self.job_template.has_word_loss else 1
        return 2 * math.log(manifest.vocab_size) * tokens_per_unit

    def generate_reports(self, trial_config: dict[str, Any]) -> Reports:
        params = trial_config["params"]
        with closing(self._run_trial(trial_config["name"], params, trial_config["deadline"])) as reports:
            for report in reports:
                if self.forecaster and report.metrics:
                    prediction = self.forecaster.predict_from_trial(params, report.tokens, report.metrics)
                    yield replace(report, metrics=report.metrics | {PREDICTED_LOSS: prediction})
                else:
                    yield report

    def _run_trial(self, name: str, params: Params, deadline: float) -> Reports:
        settings = dict(params)
        data = self.data_by_vocab_size.get(settings.pop("vocab_size", 0), self.job_template.data)
        job = replace(
            self.job_template,
            config=PretrainConfig(**settings),
            data=data,
            checkpoint=self.layout.get_checkpoint(name),
            snapshot=self.layout.get_snapshot(name),
            deadline=deadline,
        )
        # The deadline may pass while a trial waits for a node. The first trial always runs, so that a model exists.
        while time.time() < job.deadline or name == format_run_name(Stage.TRIAL, 1) or self._has_snapshot(name):
            with suppress(PlacementTimeoutError):
                if self.placement.worker_count > 1:
                    yield from pretrain_on_workers(job, self.placement)
                else:
                    yield from JobRunner(job, self.placement).generate_reports({})
                return
        yield Report(tokens=0, progress=0.0, is_last=True)

    def _has_snapshot(self, name: str) -> bool:
        self.placement.check_output_access()
        return self.layout.get_snapshot(name).exists()

    def build_result(self, report: Report) -> dict[str, float]:
        return build_tune_result(report.metrics, report.progress, self.job_template.evaluations)


@dataclass(frozen=True)
class JobRunner:
    """Runs `job` in the calling process."""

    job: FinetuneJob | PretrainJob
    placement: Placement

    def generate_reports(self, trial_config: dict[str, Any]) -> Reports:
        self.placement.apply_resource_limits()
        yield from add_system_metrics(
            run_finetuning(self.job) if isinstance(self.job, FinetuneJob) else run_pretraining(self.job)
        )

    def build_result(self, report: Report) -> dict[str, float]:
        return {}


class Attempt(NamedTuple):
    """One attempt at a run of a later stage."""

    run: RunRecord
    runner: JobRunner
    recorder: Recorder
