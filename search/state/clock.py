"""Counts the time that a search has used of its `minutes`, over all the commands that ran it."""

import time

from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage
from stichos.search.state.search_state import SearchState


def start_clock(state: SearchState, journal: Journal, start_time: float) -> None:
    """The previous command counts until its last report, or its end if it finished the search."""
    if state.clock_start:
        times = (run.updated for run in journal.records.values() if run.stage != Stage.SEARCH or run.has_finished)
        state.spent_seconds += max(0.0, max(times, default=0.0) - state.clock_start)
    state.clock_start = start_time


def get_elapsed_seconds(state: SearchState) -> float:
    assert state.clock_start
    return state.spent_seconds + time.time() - state.clock_start
