"""The process that `stichos.run_search` starts. It runs the command whose arguments are on standard input, as JSON.

Any further input, or the end of it, interrupts the command. So a search also stops if its caller is killed.
"""

import json
import os
import select
import signal
import sys
import threading

# Ctrl-C in a terminal or a notebook signals this process as well as the caller, at about the same time.
_SIGNAL_TIMEOUT_SECONDS = 0.5


def start_parent_monitor() -> None:
    signal_reader, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits SIG_IGN.
    threading.Thread(target=_interrupt_on_request, args=(signal_reader,), daemon=True).start()


def _interrupt_on_request(signal_reader: int) -> None:
    """Send SIGINT unless a stop signal has already arrived, because a second one would abort the cleanup."""
    os.read(sys.stdin.fileno(), 1)
    has_signals = select.select([signal_reader], [], [], _SIGNAL_TIMEOUT_SECONDS)[0]
    if not (has_signals and {signal.SIGINT, signal.SIGTERM} & set(os.read(signal_reader, 2**16))):
        os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    sys.argv = ["stichos", *json.loads(sys.stdin.buffer.readline())]
    start_parent_monitor()

    from stichos.cli.app import main

    main()
