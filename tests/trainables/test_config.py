import pytest

from stichos.trainables.config import PretrainConfig


@pytest.mark.parametrize(
    ("requested", "head_count", "expected"), [(256, 6, 258), (256, 12, 252), (256, 8, 256), (8, 20, 20)]
)
def test_resolve_defaults_rounds_hidden_size_to_head_multiple(requested, head_count, expected):
    config = PretrainConfig(hidden_size=requested, num_attention_heads=head_count).resolve_defaults()
    assert (config.hidden_size, config.intermediate_size) == (expected, 4 * expected)
