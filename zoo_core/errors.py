"""The ways that work can stop, each with a message written for the user."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

__all__ = [
    "BudgetSpent",
    "CannotWrite",
    "Diverged",
    "EnvironmentFault",
    "InputError",
    "Interrupted",
    "RunFailed",
    "ZooError",
    "did_you_mean",
]


class ZooError(Exception):
    """An expected failure: the command prints the message and no traceback."""

    exit_code = 1


class InputError(ZooError, ValueError):
    """The user asked for something that cannot be done; the message names the cause."""

    exit_code = 2


class RunFailed(ZooError):
    """A run had started and could not finish."""

    run: Any = None
    """The `Run`, once its folder is open."""


class Diverged(RunFailed):
    """A learner's estimates grew without bound or stopped being numbers."""


class EnvironmentFault(RunFailed):
    """An environment raised, or returned something outside its contract."""


class CannotWrite(ZooError, OSError):
    """The system refused a file: the disk is full, say, or the folder is read-only."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class BudgetSpent(Exception):
    """A learner asked for experience when none was left. The loop ends the run normally."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which can be resumed."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.message = message
        self.exit_code = 128 + signal_number

    def __str__(self) -> str:
        return self.message


def cause_of(error: Exception) -> str:
    """What went wrong in the user's code, and at which line outside installed packages."""
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"it raised {type(error).__name__}: {error}{where}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the closest known names, with its leading space, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=2)
    if not close:
        return ""
    return f" Did you mean {' or '.join(repr(by_lower_case[match]) for match in close)}?"
