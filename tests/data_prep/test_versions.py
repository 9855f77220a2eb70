import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.versions import check_format_version


def test_check_format_version_rejects_only_newer_versions():
    for stored_version in (1, 2):
        check_format_version("state.json", stored_version, supported_version=2)
    with pytest.raises(InputError, match=r"state\.json was made by a newer Stichos.* is 3.* up to 2"):
        check_format_version("state.json", 3, supported_version=2)
