import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stichos.search.config.loader import load_config
from stichos.search.config.space import Dimension
from stichos.search.results.range_suggestions import suggest_ranges
from stichos.trainables.config import PretrainConfig


@pytest.mark.parametrize(
    ("setting", "dimension", "value", "expected"),
    [
        ("learning_rate", {"loguniform": [1e-4, 1e-2]}, 9e-3, "{loguniform: [0.0009, 0.09]}"),
        ("learning_rate", {"loguniform": [1e-4, 1e-2]}, 5e-4, None),
        ("learning_rate", {"choice": [1e-4, 1e-3, 1e-2]}, 1e-4, "{choice: [1e-05, 0.0001, 0.001]}"),
        ("weight_decay", {"uniform": [0.05, 0.45]}, 0.06, "{uniform: [0, 0.26]}"),
        ("learning_rate", {"uniform": [1e-4, 1e-3]}, 1e-4, "{uniform: [5e-05, 0.00055]}"),
        ("num_hidden_layers", {"quniform": [2, 3, 1]}, 3, None),
        ("weight_decay", {"uniform": [0, 0.1]}, 0.001, None),
        ("hidden_size", {"quniform": [128, 256, 32]}, 258, "{quniform: [192, 320, 32]}"),
        ("num_hidden_layers", {"quniform": [2, 12, 1]}, 2, "{quniform: [1, 7, 1]}"),
        ("num_hidden_layers", {"quniform": [1, 4, 1]}, 1, None),
        ("batch_size", {"quniform": [16, 64, 16]}, 16, "{choice: [8, 16, 32]}"),
        ("batch_size", {"choice": [32, 64, 16]}, 64, "{choice: [32, 64, 96]}"),
        ("batch_size", {"choice": [16, 32]}, 32, None),
        ("hidden_act", {"choice": ["gelu", "relu", "silu"]}, "gelu", None),
    ],
)
def test_suggested_range_is_a_valid_override(setting, dimension, value, expected):
    suggestions = suggest_ranges({setting: Dimension(**dimension)}, {setting: value})
    assert [suggestion.next_range for suggestion in suggestions] == [expected] * bool(expected)
    for suggestion in suggestions:
        assert value in load_config([f"search.space.{setting}={suggestion.next_range}"]).search.space[setting]


@example("uniform", 211, 1, 0.0)
@given(st.sampled_from(["uniform", "loguniform"]), st.integers(1, 400), st.integers(1, 400), st.floats(0, 1))
def test_suggested_range_contains_best_value_and_extends_bound(kind, start, width, fraction):
    low, high = start / 1000, (start + width) / 1000
    value, dimension = low + fraction * (high - low), Dimension(**{kind: (low, high)})
    for suggestion in suggest_ranges({"mask_prob": dimension}, {"mask_prob": value}):
        new_low, new_high = json.loads(suggestion.next_range.partition(": ")[2][:-1])
        assert new_low <= value <= new_high and (new_low < low if suggestion.side == "low" else new_high > high)
        assert all(PretrainConfig(mask_prob=bound) for bound in (new_low, new_high))
