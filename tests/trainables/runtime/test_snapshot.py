import pytest

from stichos.data_prep.errors import InputError
from stichos.trainables.runtime.snapshot import load_snapshot


def test_load_snapshot_rejects_truncated_file(tmp_path):
    (tmp_path / "snapshot").write_bytes(b"truncated")
    with pytest.raises(InputError, match=r"snapshot is damaged.*Delete it"):
        load_snapshot(tmp_path / "snapshot")
