from dataclasses import replace

from stichos.search.results.ties import list_tied_trials
from stichos.search.state.journal import Journal
from tests.support.state import make_trial


def test_ties_follow_the_paired_differences(tmp_path):
    journal, best_losses = Journal(tmp_path), [2.0, 4.0, 3.0, 5.0]
    differences = [[0, 0, 0, 0], [0.01] * 4, [0.1] * 4, [0.5, -0.3, 0.4, -0.2], [0.01] * 4]
    for number, offsets in enumerate(differences, start=1):
        losses = [loss + offset for loss, offset in zip(best_losses, offsets, strict=True)]
        trial = make_trial(number, "finished", sum(losses) / 4)
        journal.save_record(replace(trial, progress=1 if number < 5 else 0.25, group_losses={"val_loss": losses}))
    # Trials 3 and 4 have the same mean loss, but only trial 3 is consistently worse.
    assert list_tied_trials(journal, journal.records["trial-001"]) == ["trial-002", "trial-004"]
