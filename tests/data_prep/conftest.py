import pytest

from tests.support.data import format_as_text, generate_sentences, write_file


@pytest.fixture
def texts(tmp_path):
    """Six toy works, of which `author.*` matches four."""
    for seed in range(6):
        name = f"{'author' if seed < 4 else 'other'}.{seed}.txt"
        write_file(tmp_path / "texts" / name, format_as_text(generate_sentences(300, seed)))
    return tmp_path / "texts"
