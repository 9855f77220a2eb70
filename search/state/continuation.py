"""Handles a budget that is raised, or lowered again, after the final training has started."""

import math
from dataclasses import replace

from stichos.search.config.schema import Settings
from stichos.search.state.records import RunStatus, Stage
from stichos.search.state.search_directory import SearchDirectory

_LIMIT_KEYS = ("minutes", "final.budget.tokens", "final.budget.epochs", "final.budget.minutes")


def is_budget_change_allowed(directory: SearchDirectory, settings: Settings) -> bool:
    """Limits may rise. Until the training that they add has ended, they may also return to their earlier values."""
    if not _has_fixed_schedule(directory, settings):
        return True
    base = _get_base_limits(directory)
    return _is_raised(base, settings) or all(base.get(key) == settings.get(key) for key in _LIMIT_KEYS)


def apply_budget_change(directory: SearchDirectory, settings: Settings) -> None:
    """Schedule or cancel a continuation. `directory.state.settings` must still be the stored ones."""
    state, base = directory.state, _get_base_limits(directory)
    has_changed = any(state.settings.get(key) != settings.get(key) for key in _LIMIT_KEYS)
    if not (has_changed and _has_fixed_schedule(directory, settings)):
        return
    if not _is_raised(state.settings, settings):
        for run in directory.journal.list_runs(Stage.FINAL):
            if run.is_running and run.continuation_index:
                directory.journal.records[run.name] = replace(run, status=RunStatus.INTERRUPTED)
                directory.unsaved_records.append(directory.journal.records[run.name])
                # Its work is discarded, so its time is refunded.
                state.spent_seconds, state.clock_start = 60 * (base["minutes"] or 0), None
        state.continuation_count = _get_completed_index(directory)
    if _is_raised(base, settings):
        state.continuation_count += 1
    state.limits_before_continuation, state.is_complete = base, False


def _has_fixed_schedule(directory: SearchDirectory, settings: Settings) -> bool:
    """An open final training restarts under another `final.budget`. Under other `minutes` that would waste its time."""
    has_new_minutes = directory.state.settings.get("minutes") != settings.get("minutes")
    is_open = any(run.is_running for run in directory.journal.list_runs(Stage.FINAL))
    return bool(directory.journal.list_completed_finals()) or (is_open and has_new_minutes)


def _get_completed_index(directory: SearchDirectory) -> int:
    return max((final.continuation_index for final in directory.journal.list_completed_finals()), default=0)


def _get_base_limits(directory: SearchDirectory) -> Settings:
    state = directory.state
    is_pending = state.continuation_count > _get_completed_index(directory)
    return {key: (state.limits_before_continuation if is_pending else state.settings).get(key) for key in _LIMIT_KEYS}


def _is_raised(stored: Settings, settings: Settings) -> bool:
    """Whether a limit is higher or removed, and none that was set is lower."""
    limits = [(stored[key], settings.get(key) or math.inf) for key in _LIMIT_KEYS if stored.get(key)]
    return any(new > old for old, new in limits) and not any(new < old for old, new in limits)
