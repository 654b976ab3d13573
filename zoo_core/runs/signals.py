"""Ctrl-C and SIGTERM: answered at once, or between iterations while a learner is in one."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from zoo_core.errors import Interrupted


class Signals:
    """A signal raises `Interrupted`; while `patient`, the first one is only noted.

    Imports and callbacks from C swallow exceptions or turn them into others, so it is remembered.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.patient = False

    @contextlib.contextmanager
    def watching(self) -> Iterator["Signals"]:
        """Take over the handlers, where Python allows it: in the main thread."""
        if threading.current_thread() is not threading.main_thread():
            yield self
            return
        if isinstance(outer := getattr(signal.getsignal(signal.SIGINT), "__self__", None), Signals):
            outer.raise_if_received()
        before = {
            each: signal.signal(each, self._handle) for each in (signal.SIGINT, signal.SIGTERM)
        }
        show_unraisable = sys.unraisablehook

        def unless_interrupted(unraisable: Any) -> None:
            if self.received is None:
                show_unraisable(unraisable)

        sys.unraisablehook = unless_interrupted
        try:
            with self.explaining():
                yield self
        finally:
            sys.unraisablehook = show_unraisable
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """An error that follows a signal is taken for that signal."""
        try:
            yield
        except Exception:
            self.raise_if_received()
            raise

    @contextlib.contextmanager
    def deferred(self, patient: bool = True) -> Iterator[None]:
        """Within this block, note the first signal and go on; or, if not `patient`, do not."""
        before, self.patient = self.patient, patient
        try:
            yield
        finally:
            self.patient = before

    def raise_if_received(self) -> None:
        """Stop now, if that was asked for."""
        if self.received is not None:
            raise Interrupted("Interrupted.", self.received)

    def _handle(self, number: int, _frame: object) -> None:
        first, self.received = self.received is None, number
        if not (first and self.patient):
            self.raise_if_received()
        # Buffered streams are not safe to enter from a handler.
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping after this iteration. Press Ctrl-C again to stop now.\n")
