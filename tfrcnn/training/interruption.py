"""Defers SIGINT and SIGTERM, so that a run can save a checkpoint before it exits."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

DEFERRED_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def defer_signals() -> Iterator[threading.Event]:
    """Yields an event that the signals set. A second SIGINT raises KeyboardInterrupt at once."""
    interrupted = threading.Event()

    def handle_signal(signal_number: int, _frame: object) -> None:
        if interrupted.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (DEFERRED_SIGNALS if is_main_thread else ())
    }
    try:
        yield interrupted
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
