"""Runs the product in subprocesses, and inspects and terminates them."""

import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
RELEASE_COMMIT = "71b6f3d"


def make_user_environment(home, **variables):
    """Omit the test process's Ray and MLflow variables, so that the product must set its own."""
    home.mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_"))}
    return inherited | {"HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}


def run_command(*command, timeout=400, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", timeout=timeout, **options)


def run_stichos(*arguments, **options):
    return run_command(BIN / "stichos", *arguments, **options)


def extract_release(directory):
    """Return a checkout of release 0.8.0, or skip the test if the repository's history lacks it."""
    archive = directory / "release.tar"
    if not shutil.which("git") or run_command("git", "archive", "-o", archive, RELEASE_COMMIT, cwd=ROOT).returncode:
        pytest.skip(f"the checkout lacks commit {RELEASE_COMMIT}")
    shutil.unpack_archive(archive, directory / "release")
    return directory / "release"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {seconds} s"
        time.sleep(0.2)


def list_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def read_process_titles(process):
    titles = {}
    for member in list_process_tree(process):
        with suppress(psutil.Error):
            titles[member] = " ".join(member.cmdline())
    return titles


def list_listening_hosts(process):
    hosts = set()
    for member in list_process_tree(process):
        with suppress(psutil.Error):
            connections = member.net_connections("tcp")
            hosts |= {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    return {host.removeprefix("::ffff:") for host in hosts}


@contextmanager
def run_in_background(*command, log, **options):
    """Yield the process, and terminate its process tree on exit."""
    with log.open("w") as stream:
        process = subprocess.Popen(list(map(str, command)), stdout=stream, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        terminate_process_tree(process)


def terminate_process_tree(process):
    members = list_process_tree(process)
    process.terminate()
    for member in list_surviving_processes(members, seconds=20):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def list_surviving_processes(processes, seconds=40):
    """Wait up to `seconds` for `processes` to exit. Zombies count as exited, since a container may not reap them."""

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return processes


class MonitoredProcess:
    """Reads a process's output line by line, and terminates its process tree on exit."""

    def __init__(self, *command, **options):
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
        )
        self.log = ""
        self._lines = queue.Queue()
        threading.Thread(target=self._enqueue_lines, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        terminate_process_tree(self.process)
        print(self.log)

    def _enqueue_lines(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def _read_line(self):
        line = self._lines.get(timeout=240)
        self.log += line or ""
        return line

    def wait_for_line(self, pattern):
        while not re.search(pattern, line := self._read_line() or ""):
            assert line, f"the process exited before it printed {pattern!r}"

    def wait_for_exit(self):
        while self._read_line():
            pass
        return self.process.wait(60)

    def kill_driver(self):
        """Send SIGKILL to the driver only, and assert that its descendants exit."""
        titles = read_process_titles(self.process)
        self.process.kill()
        # Ray's two agents exit only after a minute.
        assert list_surviving_processes([process for process, title in titles.items() if "Agent" not in title]) == []
        for process in list_surviving_processes(titles, seconds=0):
            process.kill()
        self.wait_for_exit()

    def find_worker(self, pattern):
        return next(
            process for process, title in read_process_titles(self.process).items() if re.search(pattern, title)
        )
