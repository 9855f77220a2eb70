import pytest

from stichos.search.state.tracking_uri import redact_credentials


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql://me:p@ss@db/runs", "postgresql://***@db/runs"),
        ("https://abc@host/x?token=abc", "https://***@host/x?token=***"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
        ("mssql:///?odbc_connect=UID%3Dme%3BPWD%3Dabc", "mssql:///?odbc_connect=UID%3Dme%3BPWD%3D***"),
        ("http://localhost:5000", "http://localhost:5000"),
    ],
)
def test_redact_credentials(uri, expected):
    assert redact_credentials(uri) == expected
