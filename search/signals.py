"""Handles Ctrl-C and `ray job stop` identically."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("stichos")


@contextmanager
def handle_stop_signals(message: str) -> Iterator[None]:
    """Log `message` on SIGINT or SIGTERM before any cleanup, because Ray sends SIGKILL 3 s after SIGTERM."""

    def raise_interrupt(signal_number: int, frame: object) -> None:
        logger.info("%s", message)
        raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, raise_interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
