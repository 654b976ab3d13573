"""Where torch computes, with how many threads, and what a run is told about it."""

import logging
import re

from zoo_core import InputError

WORK_PER_THREAD = 10**8
"""The multiply-adds of one forward pass that justify a thread."""
MAX_THREADS = 4

_callers_choices: list[tuple[int, bool]] = []
_said: set[str] = set()


def check_device(device: str) -> None:
    """Refuse a device that this machine lacks."""
    if device == "cpu":
        return
    named = re.fullmatch(r"cuda(?::(0|[1-9][0-9]{0,3}))?", device)
    if named is None:
        raise InputError(f"Unknown device {device!r}: give cpu, cuda or cuda:N.")
    import torch

    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.version.cuda else "this torch was built without CUDA"
        raise InputError(f"Cannot use {device}: {cause}. Use --device cpu.")
    if int(named[1] or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no {device}: the last GPU here is cuda:{count - 1}.")


def claim(work: int) -> None:
    """Set torch up for a pass of `work` multiply-adds, until `release`.

    The thread count decides the order of sums, so it follows the work and never the machine.
    """
    import torch

    if not _callers_choices:
        _callers_choices.append((torch.get_num_threads(), torch.backends.cudnn.deterministic))
        torch.backends.cudnn.deterministic = True
    threads = min(max(work // WORK_PER_THREAD, 1), MAX_THREADS)
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def say(notice: str, cause: str | None = None) -> None:
    """Once in a run, for each cause."""
    if (cause := cause or notice) not in _said:
        _said.add(cause)
        logging.getLogger("zoo").warning(notice)


def release() -> None:
    """Undo `claim`, at the end of a run."""
    _said.clear()
    if _callers_choices:
        import torch

        threads, torch.backends.cudnn.deterministic = _callers_choices.pop()
        torch.set_num_threads(threads)
