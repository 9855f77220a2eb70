"""The control flow that pretraining and fine-tuning share: reports, failures, saving and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import replace

from pydantic import BaseModel

from stichos.trainables.job import Failure, FinetuneJob, PretrainJob, Report
from stichos.trainables.optim.engine import TrainingEngine
from stichos.trainables.runtime.devices import describe_device, is_out_of_memory
from stichos.trainables.runtime.snapshot import Snapshot


class Trainer[Job: PretrainJob | FinetuneJob, State: BaseModel](ABC):
    def __init__(self, job: Job, engine: TrainingEngine, state: State, snapshot: Snapshot | None) -> None:
        """`snapshot`, if given, replaces `state` and the state of `engine`."""
        self._job, self._engine, self._state = job, engine, state
        self.latest_report = snapshot.report if snapshot else None
        if snapshot:
            engine.load_state_dict(snapshot.tensors)
            self._state = state.model_validate(snapshot.position)
            if snapshot.is_best and engine.distributed.rank == 0:
                self._save_checkpoint()

    @abstractmethod
    def train_until_report(self) -> Report: ...

    @abstractmethod
    def _save_checkpoint(self) -> None: ...

    def _save_state(self, is_best: bool) -> None:
        """Write the snapshot first: a resumed run can recreate the checkpoint and the report from it. Collective."""
        tensors = self._engine.state_dict() if self._job.snapshot else {}
        if self._engine.distributed.rank != 0:
            return
        if self._job.snapshot:
            position = self._state.model_dump(by_alias=True)
            Snapshot(tensors, position, self.latest_report, is_best).save_file(self._job.snapshot)
        if is_best:
            self._save_checkpoint()

    def _record_evaluation(self, report: Report) -> Report:
        self.latest_report = replace(report, device=describe_device(self._engine.device))
        return self.latest_report

    def _report_divergence(self, tokens: int, progress: float) -> Report:
        return Report(tokens, progress, device=describe_device(self._engine.device)).to_failure(Failure.DIVERGED)


def run_trainer(create_trainer: Callable[[], Trainer], world_size: int = 1) -> Generator[Report, None, None]:
    """Yield each report, starting with the snapshot's. Running out of memory yields a failure report."""
    report = Report(tokens=0, progress=0.0)
    try:
        trainer = create_trainer()
        if trainer.latest_report:
            yield (report := trainer.latest_report)
        while not report.is_last:
            yield (report := trainer.train_until_report())
    except (RuntimeError, MemoryError) as error:
        # The other workers are blocked in a collective, and only the launcher can stop them.
        if world_size > 1 or not is_out_of_memory(error):
            raise
        yield report.to_failure(Failure.OUT_OF_MEMORY)
