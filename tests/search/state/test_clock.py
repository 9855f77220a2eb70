import time
from dataclasses import replace

import pytest

from stichos.search.state.clock import get_elapsed_seconds, start_clock
from stichos.search.state.journal import Journal
from stichos.search.state.search_state import SearchState
from tests.support.state import make_trial


def test_time_between_commands_is_not_counted(tmp_path):
    state, journal, now = SearchState(), Journal(tmp_path), time.time()
    start_clock(state, journal, now - 5000)
    journal.save_record(replace(make_trial(1, "running", 3), updated=now - 4900))
    start_clock(state, journal, now - 3000)  # This command dies before any report.
    start_clock(state, journal, now - 20)
    assert get_elapsed_seconds(state) == pytest.approx(120, abs=10)
