"""The state and helpers that the training stages share."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.dataset.statistics import CorpusStatistics
from stichos.data_prep.storage.paths import Location, write_json
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.schema import Config, flatten_dict
from stichos.search.config.space import Params
from stichos.search.execution.launcher import Launcher
from stichos.search.execution.placement import ResourcePlan
from stichos.search.execution.progress import DescribeRemaining, describe_run_remaining, format_remaining
from stichos.search.execution.recorder import Recorder, open_recorder
from stichos.search.layout import SearchLayout
from stichos.search.planning.forecast import Forecaster
from stichos.search.results.report import write_report_on_error
from stichos.search.stages.planning import run_planning_stage
from stichos.search.state.clock import get_elapsed_seconds
from stichos.search.state.journal import Journal
from stichos.search.state.records import COMPARISON_LINK_TAG, MetricPoint, RunRecord, RunStatus, Stage, format_run_name
from stichos.search.state.search_directory import SearchDirectory
from stichos.search.tracking.background import BackgroundExporter, track_journal
from stichos.search.tracking.exporter import MlflowExporter
from stichos.search.tracking.parent_run import build_parent_record
from stichos.search.tracking.store import MlflowStore
from stichos.trainables.config import Budget
from stichos.trainables.data.token_statistics import compute_unigram_loss
from stichos.trainables.job import PretrainJob

logger = logging.getLogger("stichos")


@dataclass(frozen=True)
class SearchContext:
    directory: SearchDirectory
    config: Config
    """With the values that the plan chose."""
    datasets: dict[int, PreparedData]
    """By the searched `vocab_size`. The key is 0 if that is not searched."""
    start_model: Location | None
    launcher: Launcher
    resources: ResourcePlan
    tracker: BackgroundExporter

    @property
    def data(self) -> PreparedData:
        """The data with the largest vocabulary."""
        return self.datasets[max(self.datasets)]

    @property
    def forecaster(self) -> Forecaster | None:
        """None unless the scaling law applies: it describes models that train from their initialization."""
        plan = self.directory.state.plan
        return plan.forecaster if plan and not self.start_model else None

    @property
    def layout(self) -> SearchLayout:
        return self.directory.layout

    @property
    def journal(self) -> Journal:
        return self.directory.journal

    def get_data(self, params: Params) -> PreparedData:
        return self.datasets[params.get("vocab_size", 0)]

    def get_remaining_seconds(self) -> float:
        return (self.config.minutes or math.inf) * 60 - get_elapsed_seconds(self.directory.state)

    def open_recorder(
        self,
        stage: Stage,
        displayed_settings: Sequence[str] = (),
        describe_remaining: DescribeRemaining = describe_run_remaining,
    ) -> AbstractContextManager[Recorder]:
        def describe_job_remaining(run: RunRecord) -> str:
            seconds = self.get_remaining_seconds()
            return format_remaining(seconds, "in all") if 0 < seconds < math.inf else describe_remaining(run)

        on_run_end = self.directory.delete_stale_checkpoints
        return open_recorder(self.journal, stage, list(displayed_settings), on_run_end, describe_job_remaining)

    def build_pretrain_job(self, params: Params, budget: Budget, run_name: str) -> PretrainJob:
        return PretrainJob(
            self.config.build_trial_config(params),
            self.get_data(params),
            budget,
            self.layout.get_checkpoint(run_name),
            self.config.validation_length,
            self.config.seed,
            device=self.resources.trial.device,
            has_word_loss=self.config.compares_word_loss,
            snapshot=self.layout.get_snapshot(run_name),
        )

    def resume_or_create_run(
        self, stage: Stage, params: Params, source: RunRecord, tags: dict[str, str], extra_params: Params
    ) -> RunRecord:
        """Resume the stage's open run if its `params`, `source` and `tags` match. `extra_params` may differ."""
        runs = self.journal.list_runs(stage)
        if runs and (last := runs[-1]).is_running:
            has_same_settings = params.items() <= last.params.items() and tags.items() <= last.tags.items()
            if has_same_settings and last.source == source.name:
                return last
            self.journal.save_record(replace(last, status=RunStatus.INTERRUPTED))
        checkpoint = self.layout.mlm if stage == Stage.TAGGER else self.directory.require_checkpoint(source)
        name, tags = format_run_name(stage, len(runs) + 1), tags | {"source.checkpoint": str(checkpoint)}
        return self.journal.save_record(RunRecord(name, stage, params | extra_params, tags, source.name))


@contextmanager
def open_search_context(
    directory: SearchDirectory,
    config: Config,
    datasets: dict[int, PreparedData],
    statistics: CorpusStatistics | None,
    treebank: Treebank | None,
    start_model: Location | None,
    launcher: Launcher,
) -> Iterator[SearchContext]:
    """Plan the resources and the time, and connect to MLflow. The directory is written only after all succeed."""
    layout, data = directory.layout, datasets[max(datasets)]
    resources, device = launcher.plan_search(config, sentinel_file=layout.lock)
    logger.info("Device: %s", device)
    exporter = MlflowExporter(MlflowStore(config.output), directory.state.id)
    planned_config = run_planning_stage(directory, config, datasets, treebank, launcher, resources)
    directory.save_changes(config)
    if statistics:
        write_json(layout.corpus_statistics, statistics.to_dict())
    baseline_loss = compute_unigram_loss(data, config.validation_length)
    # MLflow's params are immutable, but a later stage's settings may change until it runs. Its own run logs them.
    settings = {
        key: value for key, value in planned_config.to_stored_dict().items() if key not in (Stage.FINAL, Stage.TAGGER)
    }
    search = build_parent_record(layout.root.name, flatten_dict(settings), data, statistics)
    search = replace(
        search,
        device=device,
        tags=search.tags | ({COMPARISON_LINK_TAG: link} if (link := exporter.comparison_link) else {}),
        points=(MetricPoint(search.started, 0, 0.0, {"unigram_loss": baseline_loss}), *search.points),
        files=search.files | {layout.config.name: layout.config.read_bytes().decode()},
    )
    with write_report_on_error(directory), track_journal(exporter, directory.journal, search) as tracker:
        yield SearchContext(directory, planned_config, datasets, start_model, launcher, resources, tracker)
