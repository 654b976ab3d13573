"""Chooses the checks that follow from what an algorithm declares."""

import functools
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from zoo_core.registry import load_target, registry
from zoo_core.runs.matching import find_algorithm
from zoo_core.runs.summary import shown
from zoo_core.testing import contract, declaration, learning
from zoo_core.testing.trial import CheckFailed, Trial


@dataclass(frozen=True)
class Check:
    """One test of an algorithm. If it fails, a call raises `CheckFailed` with what to fix."""

    name: str
    function: Callable[[], None]
    folder: Path | None = None
    """Of the algorithm's code, where an error is looked for first."""

    def __call__(self) -> None:
        """Run the check."""
        try:
            self.function()
        except CheckFailed:
            raise
        except Exception as error:
            raise CheckFailed(
                f"It raised {type(error).__name__}: {error}", self._place(error)
            ) from error

    def _place(self, error: BaseException) -> str:
        """The last line of the algorithm's own that the error passed, or else the last of all."""
        frames = traceback.extract_tb(error.__traceback__)
        if error.__cause__:
            frames += traceback.extract_tb(error.__cause__.__traceback__)
        own = [each for each in frames if Path(each.filename).parent == self.folder]
        last = (own or frames)[-1]
        return f"{shown(Path(last.filename))}:{last.lineno}: {last.line}"

    def __str__(self) -> str:
        return self.name


def checks_for(algorithm: object) -> list[Check]:
    """The checks that follow from what an algorithm, given by name or as a class, declares."""
    found = find_algorithm(algorithm)
    learner, checks = load_target(found.target), list[Check]()
    folder = Path(getattr(inspect.getmodule(learner), "__file__", "")).parent
    offered = registry().manager.hook.zoo_checks(learner=learner)
    more = [load_target(name) for names in offered for name in names]

    def add(function: Callable[..., None], subject: object, setting: str = "") -> None:
        name = function.__name__.replace("_", " ") + setting
        checks.append(Check(name, functools.partial(function, subject), folder))

    if found in registry().algorithms.all():
        add(declaration.registration_is_light, found)
    add(declaration.settings_are_described, found)
    add(declaration.settings_survive_the_config_file, found)
    first_sort, *other_sorts = found.actions
    trials = [Trial(found, access, first_sort) for access in found.access]
    if sampled := [access for access in found.access if access != "model"]:
        trials += [Trial(found, sampled[0], sort) for sort in other_sorts]
    for trial in trials:
        for check in (*contract.contract_checks(trial), *more, *learning.learning_checks(trial)):
            add(check, trial, f" ({trial.access}, {trial.sort})")
    return checks
