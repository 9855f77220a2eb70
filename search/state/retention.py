"""Decides which checkpoints and snapshots are still needed, and deletes the others."""

from collections.abc import Collection

from stichos.data_prep.storage.paths import list_directory, remove_files
from stichos.search.layout import MLM_EXPORT, SNAPSHOT_FILE, TAGGER_EXPORT, SearchLayout
from stichos.search.planning.plan import CANDIDATE_COUNT
from stichos.search.state.journal import Journal
from stichos.search.state.records import (
    RunRecord,
    RunStatus,
    Stage,
    list_comparable_taggers,
    list_lineage,
    select_best_run,
)
from stichos.search.state.search_state import SearchState
from stichos.trainables.config import MODEL_FILES


def list_ranked_trials(journal: Journal) -> list[RunRecord]:
    """Best first. Failed trials are excluded even if they have a loss, since their final training would fail too."""
    trials = [trial for trial in journal.list_runs(Stage.TRIAL) if trial.has_succeeded and not trial.is_model_lost]
    return sorted(trials, key=lambda trial: trial.rank_score)


def list_top_trials(journal: Journal) -> list[RunRecord]:
    """Return the best trial of each vocabulary size, and the next best up to CANDIDATE_COUNT."""
    ranked = list_ranked_trials(journal)
    best_by_vocab_size = {trial.params.get("vocab_size"): trial for trial in reversed(ranked)}
    top_trials = [trial for trial in ranked if trial in best_by_vocab_size.values()]
    return (
        top_trials + [trial for trial in ranked if trial not in top_trials][: max(0, CANDIDATE_COUNT - len(top_trials))]
    )


def find_best_trial(journal: Journal) -> RunRecord | None:
    if candidates := [run for run in journal.list_runs(Stage.CANDIDATE) if run.has_succeeded]:
        return journal.records[str(select_best_run(candidates).source)]
    return next(iter(list_ranked_trials(journal)), None)


def select_export_run(journal: Journal, state: SearchState) -> RunRecord | None:
    """Return the ended run whose weights belong in mlm/."""
    best_trial = find_best_trial(journal)
    finals = [final for final in journal.list_completed_finals() if final.best_score is not None]
    # If tagger accuracy chose the best trial, a lower loss from another trial must not replace its model.
    if journal.list_runs(Stage.CANDIDATE):
        finals = [final for final in finals if list_lineage(journal.records, final)[0] is best_trial]
    # Within `minutes`, a trial validates on a sample, so its loss is not comparable with a final training's.
    if best_trial and not (state.plan and any(final.has_finished for final in finals)):
        finals.insert(0, best_trial)
    return select_best_run(finals) if finals else None


def list_tagger_candidates(journal: Journal) -> list[RunRecord]:
    if not (taggers := journal.list_runs(Stage.TAGGER)):
        return []
    comparable = list_comparable_taggers(taggers, taggers[-1].source, taggers[-1].tags)
    return [tagger for tagger in comparable if tagger.status != RunStatus.INTERRUPTED]


def delete_stale_checkpoints(layout: SearchLayout, journal: Journal, state: SearchState) -> None:
    """Keep the files of running runs, and the checkpoints of the leading trials and of runs that may be exported."""
    exports, export_run = state.exports, select_export_run(journal, state)
    retained = [export_run] if export_run and export_run.name != exports.get(MLM_EXPORT) else []
    if state.settings.get("search.objective") == "tagger_accuracy":
        retained += list_top_trials(journal)
    if best_trial := find_best_trial(journal):
        retained.append(best_trial)
    if TAGGER_EXPORT not in exports and (candidates := list_tagger_candidates(journal)):
        retained.append(select_best_run(candidates))
    ended = {name for name, record in journal.records.items() if not record.is_running}
    delete_run_files(layout, snapshot_runs=ended, checkpoint_runs=ended - {run.name for run in retained})
    if journal.records.keys() - {Stage.SEARCH} <= ended:
        remove_files(layout.snapshots, [])


def delete_run_files(layout: SearchLayout, snapshot_runs: Collection[str], checkpoint_runs: Collection[str]) -> None:
    """Delete only the file names that runs write. Other files in these directories belong to the user."""
    for parent, run_names, file_names in (
        (layout.snapshots, snapshot_runs, [SNAPSHOT_FILE]),
        (layout.checkpoints, checkpoint_runs, MODEL_FILES),
    ):
        for directory in list_directory(parent):
            if directory.name in run_names:
                remove_files(directory, file_names)
