"""Progress, as a bar on a terminal, one line in a notebook, or occasional lines in a log."""

import contextlib
import sys
import time
from collections.abc import Mapping
from typing import Any

from zoo_core.runs.summary import number

SHOWN = {
    "train_return": "exploring",
    "check_return": "return",
    "eval_return": "return",
    "eval_value": "value",
}
BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
LINE = "{desc} {percentage:.0f}% {elapsed}<{remaining}{postfix}"
LINE_SECONDS = (10.0, 300.0)
"""The least and the most between two lines of a log. Within them, half of the time so far."""
NOTEBOOK_SECONDS = 0.5


class Meter:
    """Shows how far some work is, in the way that suits where the program runs.

    `label` names the work, and `share` is how much of it is done already.
    """

    def __init__(self, label: str, share: float = 0.0) -> None:
        self._label, self._first, self._began = label, share, time.monotonic()
        self._share, self._facts = share, ""
        self._bar: Any = None
        self._cell: Any = None
        self._next = LINE_SECONDS[0]
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            self._cell, self._next = ipython.display.DisplayHandle(), 0.0
            self._cell.display({"text/plain": self._text(BAR)}, raw=True)
        elif sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=label, total=1.0, initial=share, bar_format=BAR, leave=False, miniters=0
            )

    def show(self, share: float, facts: str) -> None:
        """Note that `share` of the work is done, with `facts` to print beside it."""
        self._share, self._facts = share, facts
        if self._bar is not None:
            self._bar.set_postfix_str(facts, refresh=False)
            self._bar.update(share - self._bar.n)
        elif (elapsed := time.monotonic() - self._began) >= self._next:
            least, most = LINE_SECONDS
            wait = NOTEBOOK_SECONDS if self._cell else min(max(elapsed / 2, least), most)
            self._next = elapsed + wait
            self._draw()

    def close(self) -> None:
        """Clear a terminal's bar. A notebook keeps the last state."""
        if self._bar is not None:
            self._bar.close()
        elif self._cell:
            self._draw()

    def _draw(self) -> None:
        if self._cell:
            self._cell.update({"text/plain": self._text(BAR)}, raw=True)
        elif sys.stderr:
            with contextlib.suppress(OSError, ValueError):  # A log that is gone ends no run.
                print(self._text(LINE), file=sys.stderr, flush=True)

    def _text(self, layout: str) -> str:
        from tqdm import tqdm

        elapsed, layout = time.monotonic() - self._began, layout.replace("{bar}", "{bar:20}")
        about = {"prefix": self._label, "postfix": self._facts, "initial": self._first}
        return str(tqdm.format_meter(self._share, 1.0, elapsed, bar_format=layout, **about))


class Progress:
    """The listener behind `progress=True`."""

    meter: Meter | None = None

    def zoo_run_started(self, training: Any) -> None:
        """Open the meter."""
        self.latest: dict[str, float] = {}
        self.meter = Meter(training.plan.algorithm.name, training.source.progress)

    def zoo_run_progress(self, training: Any, metrics: Mapping[str, float]) -> None:
        """Advance it."""
        assert self.meter is not None
        self.latest |= {label: metrics[key] for key, label in SHOWN.items() if key in metrics}
        count = "steps" if metrics["steps"] and not training.plan.split else "iteration"
        facts = (f", {label}={number(value)}" for label, value in self.latest.items())
        share = max(training.source.progress, training.learner.share_done)
        self.meter.show(share, f"{count}={metrics[count]:,}{''.join(facts)}")

    def zoo_run_finished(self) -> None:
        """Close it."""
        if self.meter:  # Ctrl-C may come before the start.
            self.meter.close()
