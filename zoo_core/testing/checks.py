"""Chooses the checks that follow from what an algorithm declares."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from zoo_core.registry import registry
from zoo_core.runs.matching import find_algorithm
from zoo_core.testing import contract, declaration, learning
from zoo_core.testing.trial import CheckFailed, Trial


@dataclass(frozen=True)
class Check:
    """One test of an algorithm. If it fails, a call raises `CheckFailed` with what to fix."""

    name: str
    function: Callable[[], None]

    def __call__(self) -> None:
        """Run the check."""
        try:
            self.function()
        except CheckFailed:
            raise
        except Exception as error:
            raise CheckFailed(f"It raised {type(error).__name__}: {error}") from error

    def __str__(self) -> str:
        return self.name


def checks_for(algorithm: object) -> list[Check]:
    """The checks that follow from what an algorithm, given by name or as a class, declares."""
    found = find_algorithm(algorithm)
    checks: list[Check] = []

    def add(function: Callable[..., None], subject: object, setting: str = "") -> None:
        name = function.__name__.replace("_", " ") + setting
        checks.append(Check(name, functools.partial(function, subject)))

    if found in registry().algorithms.all():
        add(declaration.registration_is_light, found)
    add(declaration.settings_are_described, found)
    add(declaration.settings_survive_the_config_file, found)
    first_sort, *other_sorts = found.actions
    trials = [Trial(found, access, first_sort) for access in found.access]
    if sampled := [access for access in found.access if access != "model"]:
        trials += [Trial(found, sampled[0], sort) for sort in other_sorts]
    for trial in trials:
        for check in (*contract.contract_checks(trial), *learning.learning_checks(trial)):
            add(check, trial, f" ({trial.access}, {trial.sort})")
    return checks
