import pytest
from scipy import stats

from stichos.dashboards.intervals import compute_accuracy_interval, compute_loss_interval


def test_intervals_equal_those_of_scipy():
    losses = [3.1, 3.4, 2.9, 3.6]
    assert compute_loss_interval(3.25, losses) == pytest.approx(stats.ttest_1samp(losses, 0).confidence_interval())
    assert compute_loss_interval(3.1, losses[:1]) is None
    expected = stats.binomtest(97, 100).proportion_ci(method="wilson")
    assert compute_accuracy_interval(0.97, 100) == pytest.approx(expected, abs=1e-4)
