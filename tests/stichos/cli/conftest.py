import gc
import io
import logging
import sys
from subprocess import CompletedProcess

import pytest

from stichos.cli.app import main


@pytest.fixture
def run_cli(capfd):
    """Returns a function that runs `main` in the test process, which avoids importing torch for each command."""
    logger = logging.getLogger("stichos")
    log_level = logger.level

    def run_main(*arguments, stdin="", expected_status=0):
        capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(sys, "argv", ["stichos", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
            # `main` modifies this global state.
            patch.setattr(sys, "stdout", sys.stdout)
            patch.setattr(sys, "excepthook", sys.excepthook)
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", logger.propagate)
            patch.setattr(gc, "freeze", lambda: None)
            main()
        result = CompletedProcess(arguments, exit_info.value.code, *capfd.readouterr())
        assert result.returncode == expected_status, result.stderr
        return result

    yield run_main
    logger.setLevel(log_level)


@pytest.fixture
def get_cli_error(run_cli):
    """Returns a function that asserts exit status 2 and a single line of output, and returns that line."""

    def run_failing_command(*arguments, **options):
        result = run_cli(*arguments, expected_status=2, **options)
        assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
        return result.stderr

    return run_failing_command
