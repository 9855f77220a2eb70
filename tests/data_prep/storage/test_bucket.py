"""Retry behavior, tested against a fake S3 server on loopback."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from stichos.data_prep.errors import StorageError
from stichos.data_prep.storage import bucket
from stichos.data_prep.storage.paths import parse_location

pytestmark = pytest.mark.integration


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(error=None, recovery_time=float("inf"), objects={})

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            content = b""
            while size := int(self.rfile.readline(), 16):  # The body is chunked.
                content += self.rfile.read(size + 2)
            self.rfile.readline()
            status, code = state.error if time.monotonic() < state.recovery_time else (200, None)
            body = f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode() if code else b""
            if status == 200:
                state.objects[self.path] = content
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
            monkeypatch.delenv(name)
        address = f"http://127.0.0.1:{http_server.server_port}"
        variables = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "a", "REGION": "us-east-1", "ENDPOINT_URL": address}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(bucket, "_reachable_buckets", set())
        bucket._get_filesystem.cache_clear()
        yield state
        http_server.shutdown()
    bucket._get_filesystem.cache_clear()


def test_write_bytes_retries_beyond_arrow_retries(server):
    server.error, server.recovery_time = (503, "SlowDown"), time.monotonic() + 8
    parse_location("s3://texts/state.json").write_bytes(b"content")
    assert b"content" in server.objects["/texts/state.json"]


@pytest.mark.parametrize("error", [(500, "InternalError"), (502, None)])
def test_write_bytes_timeout_reports_network_error(server, monkeypatch, error):
    monkeypatch.setattr(bucket, "_FIRST_CONTACT_TIMEOUT_SECONDS", 0)
    server.error = error
    with pytest.raises(StorageError, match=r"cannot write s3://texts/a after \d+ s.*Check the network") as raised:
        parse_location("s3://texts/a").write_bytes(b"content")
    assert "NETWORK_CONNECTION" not in str(raised.value)


def test_write_bytes_does_not_retry_access_denied(server, monkeypatch):
    monkeypatch.setattr(bucket, "_INITIAL_DELAY_SECONDS", None)  # A retry would raise TypeError.
    server.error = 403, "AccessDenied"
    with pytest.raises(StorageError, match=r"ACCESS_DENIED.*credentials"):
        parse_location("s3://texts/a").write_bytes(b"content")
