"""Turns Ctrl-C and SIGTERM into a request that the loop answers between iterations."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from zoo_core.errors import Interrupted


class Signals:
    """While `patient`, the first signal is only noted. Any other raises at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.patient = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Take over the handlers, where Python allows it: in the main thread."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def raise_if_received(self) -> None:
        """Stop now, if that was asked for."""
        if self.received is not None:
            raise Interrupted("The run was interrupted.", self.received)

    def _handle(self, number: int, _frame: object) -> None:
        first, self.received = self.received is None, number
        if not (first and self.patient):
            self.raise_if_received()
        # Buffered streams are not safe to enter from a handler.
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping after this iteration. Press Ctrl-C again to stop now.\n")
