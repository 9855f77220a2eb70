"""Writes journal records as MLflow runs. Every write is idempotent, so a retry or a new driver can repeat it."""

from dataclasses import dataclass, field

from mlflow.entities import Param, Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from stichos.dashboards.mlflow.saved_view import build_view_tag, build_view_url, get_local_url
from stichos.search.state.records import Records, RunRecord, RunStatus, Stage
from stichos.search.state.tracking_uri import is_server_uri
from stichos.search.tracking.comparison import build_metrics, build_params, build_placeholder_metric
from stichos.search.tracking.store import MlflowStore

_SEARCH_ID_TAG, _RECORD_KEY_TAG = "search.id", "journal.key"
# MLflow has no pruned status, so the `outcome` tag distinguishes a pruned run from an interrupted one.
_MLFLOW_STATUSES = {
    RunStatus.RUNNING: "RUNNING",
    RunStatus.FINISHED: "FINISHED",
    RunStatus.FAILED: "FAILED",
    RunStatus.PRUNED: "KILLED",
    RunStatus.TIMED_OUT: "KILLED",
    RunStatus.INTERRUPTED: "KILLED",
}


@dataclass
class _RemoteRun:
    """The part of a record that MLflow is known to have."""

    run_id: str
    status: str
    outcome: str | None
    param_names: set[str] = field(default_factory=set)
    is_deleted: bool = False
    point_count: int = 0
    device: str | None = None
    files: dict[str, str] = field(default_factory=dict)


def get_record_key(run: Run) -> str:
    """A run without the tag is from search format 1, whose keys are MLflow run ids."""
    return run.data.tags.get(_RECORD_KEY_TAG, run.info.run_id)


class MlflowExporter:
    def __init__(self, store: MlflowStore, search_id: str) -> None:
        self.store, self._client, self._search_id = store, store.client, search_id
        self._remote_runs: dict[str, _RemoteRun] = {}
        self._view_key, self._has_saved_view = search_id[:8], False

    @property
    def comparison_link(self) -> str | None:
        """The URL of the saved view of the best trials. None for Databricks, whose URLs have another format."""
        server = self.store.uri.replace("***@", "") if is_server_uri(self.store.uri) else get_local_url()
        return build_view_url(server, self.store.experiment_id, self._view_key) if server.startswith("http") else None

    def get_run_id(self, record: RunRecord) -> str | None:
        remote = self._remote_runs.get(record.key)
        return remote.run_id if remote else None

    def fetch_remote_runs(self, records: Records) -> None:
        """Match MLflow's runs to `records`. Duplicates and runs without a record are marked as interrupted."""
        keys, remote_runs = {record.key for record in records.values()}, {}
        # In search format 1, the search id is the parent's MLflow run id.
        columns = f"tags.`{_SEARCH_ID_TAG}`", f"tags.`{MLFLOW_PARENT_RUN_ID}`", "attributes.run_id"
        filters = [f"{column} = '{self._search_id}'" for column in columns]
        runs = {run.info.run_id: run for filter_string in filters for run in self.store.search_runs(filter_string)}
        for run in sorted(runs.values(), key=lambda run: not run.data.params):
            key, is_deleted = get_record_key(run), run.info.lifecycle_stage != "active"
            outcome = run.data.tags.get("outcome")
            remote = _RemoteRun(run.info.run_id, run.info.status, outcome, set(run.data.params), is_deleted)
            if key in keys and key not in remote_runs:
                remote_runs[key] = remote
            elif remote.status == "RUNNING" and not is_deleted:
                self._set_status(remote, RunStatus.INTERRUPTED)
        self._remote_runs = remote_runs

    def export_records(self, *records: RunRecord) -> None:
        records_by_name = {record.name: record for record in records}
        self.fetch_remote_runs(records_by_name)
        for record in records:
            self.export_record(record, records_by_name)

    def export_record(self, record: RunRecord, records: Records) -> None:
        remote = self._get_or_create_run(record, records)
        if remote.is_deleted:
            if not record.is_running:
                return
            self._client.restore_run(remote.run_id)
            remote.is_deleted = False
        has_status = (remote.outcome, remote.status) == (record.status, _MLFLOW_STATUSES[record.status])
        is_ended_trial = record.stage == Stage.TRIAL and record.status not in (RunStatus.RUNNING, RunStatus.INTERRUPTED)
        if has_status and is_ended_trial:
            return  # The status is written last, so the run is complete.

        # `stichos prepare` and `stichos finetune` also have a parent record, but no trials.
        has_trials = record.stage == Stage.SEARCH and "search.trials" in record.params
        if has_trials and not remote.param_names:
            self._client.log_batch(remote.run_id, [build_placeholder_metric(record)])
        self._log_new_values(remote, record, records[Stage.SEARCH])
        if has_trials and not self._has_saved_view:
            self._save_view(record)
        if not has_status:
            if is_ended_trial and not record.points:
                self._client.log_batch(remote.run_id, [build_placeholder_metric(record)])
            self._set_status(remote, record.status, record.reason, int(record.updated * 1000))
        for name, text in record.files.items():
            if remote.files.get(name) != text:
                self.log_file(record, name, text)
                remote.files[name] = text

    def log_file(self, record: RunRecord, name: str, text: str) -> None:
        run_id = self._remote_runs[record.key].run_id
        with self.store.ignore_client_errors(name):
            self._client.log_text(run_id, text.encode(errors="backslashreplace").decode(), name)

    def _log_new_values(self, remote: _RemoteRun, record: RunRecord, search: RunRecord) -> None:
        metrics = build_metrics(record, remote.point_count)
        # MLflow's params are immutable, so they keep the values of the first attempt.
        values = build_params(record, search)
        params = [Param(name, str(value)) for name, value in values.items() if name not in remote.param_names]
        tags = [RunTag("device", record.device)] if record.device and record.device != remote.device else []
        if metrics or params or tags:
            self._client.log_batch(remote.run_id, metrics, params, tags)
            remote.device, remote.point_count = record.device, len(record.points)
            remote.param_names |= values.keys()

    def _get_or_create_run(self, record: RunRecord, records: Records) -> _RemoteRun:
        if record.key in self._remote_runs:
            return self._remote_runs[record.key]
        search = records[Stage.SEARCH]
        tags = {"stage": str(record.stage), "run": str(record.name), "outcome": RunStatus.RUNNING.value}
        tags |= {_SEARCH_ID_TAG: self._search_id, _RECORD_KEY_TAG: record.key}
        tags |= {name: search.tags[name] for name in ("search", "data.fingerprint") if name in search.tags}
        run_name = search.tags.get("search")
        if record.stage != Stage.SEARCH:
            tags[MLFLOW_PARENT_RUN_ID] = self._get_or_create_run(search, records).run_id
            run_name = f"{record.name} ({run_name})"
        if record.source:
            source = self._get_or_create_run(records[record.source], records)
            tags |= {"source.run": record.source, "source.run_id": source.run_id}
        run = self._client.create_run(
            self.store.experiment_id, int(record.started * 1000), tags | record.tags, run_name
        )
        self._remote_runs[record.key] = _RemoteRun(run.info.run_id, "RUNNING", RunStatus.RUNNING)
        return self._remote_runs[record.key]

    def _set_status(
        self, remote: _RemoteRun, status: RunStatus, reason: str | None = None, end_time: int | None = None
    ) -> None:
        tags = [RunTag("outcome", str(status)), *([RunTag("reason", reason)] if reason else [])]
        self._client.log_batch(remote.run_id, tags=tags)
        if status == RunStatus.RUNNING:
            self._client.update_run(remote.run_id, status="RUNNING")
        else:
            self._client.set_terminated(remote.run_id, _MLFLOW_STATUSES[status], end_time)
        remote.outcome, remote.status = status, _MLFLOW_STATUSES[status]

    def _save_view(self, search: RunRecord) -> None:
        trial_filter = f"tags.`{_SEARCH_ID_TAG}` = '{self._search_id}' and tags.stage = '{Stage.TRIAL}'"
        settings = dict.fromkeys(key.split(".")[2] for key in search.params if key.startswith("search.space."))
        tag = build_view_tag(self._view_key, search.tags["search"], search.started, trial_filter, list(settings))
        with self.store.ignore_client_errors("the saved view of the trials"):
            self._client.set_experiment_tag(self.store.experiment_id, *tag)
        self._has_saved_view = True
