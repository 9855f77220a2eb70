"""The interface between the stages and the system that runs their training jobs."""

from collections.abc import Callable
from typing import Protocol

from stichos.data_prep.storage.paths import Location
from stichos.search.config.schema import Config
from stichos.search.execution.placement import Nodes, Placement, ResourcePlan
from stichos.search.execution.recorder import Recorder
from stichos.search.execution.runners import Attempt, TrialRunner
from stichos.search.tuning.scheduler import Pruner
from stichos.search.tuning.searcher import TrialSearcher


class Launcher(Protocol):
    def plan_search(self, config: Config, sentinel_file: Location | None) -> tuple[ResourcePlan, str]:
        """Return the plan and the device's description. Raises InputError if a node cannot access `sentinel_file`."""

    def wait_for_workers(self, make_placement: Callable[[Nodes], Placement]) -> Placement:
        """Block until the placement that `make_placement` returns for the current nodes can be scheduled."""

    def call_on_worker[Result](self, function: Callable[[], Result], placement: Placement) -> Result:
        """Call `function` with the resources of one worker of `placement`."""

    def run_trials(
        self,
        runner: TrialRunner,
        searcher: TrialSearcher,
        pruner: Pruner,
        max_concurrent: int,
        recorder: Recorder,
        start_final_training: Callable[[], Attempt | None],
    ) -> None:
        """Run the trials that `searcher` suggests, and then the attempt from `start_final_training` on their worker."""

    def run_attempt(self, attempt: Attempt) -> None:
        """Return when the run ends or its workers fail."""
