"""Which learners take part, and the share of the error rate that each candidate gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from zoo_core import Dataset, InputError, Part
from zoo_core.plugin import Algorithm
from zoo_core.registry import registry
from zoo_core.runs import find_algorithm, misfit

CONSTANT, TREE, LEARNER, VARIANT = SORTS = ("constant", "tree", "learner", "variant")
"""From the simplest on. A variant is a learner at another strength of pessimism."""
CONSTANTS_SHARE, DEFAULTS_SHARE, VARIANTS_SHARE = 0.4, 0.5, 0.1
"""Of the 5% of wrong verdicts. They are fixed before any outcome is looked at."""


@dataclass(frozen=True)
class Candidate(Part):
    """A way to get a policy from a log."""

    kind = "candidate"

    sort: str
    name: str
    algorithm: str | None = None
    settings: dict[str, Any] = field(default_factory=dict, compare=False)
    teacher: "Candidate | None" = None
    """The learner that a tree starts from."""

    @classmethod
    def tree(cls, teacher: "Candidate | None") -> "Candidate":
        """Of a few rules."""
        return cls(TREE, "a small tree", teacher=teacher)

    @classmethod
    def of(cls, algorithm: str, **settings: Any) -> "Candidate":
        """Named as `zoo compare` takes it."""
        name = ",".join([algorithm, *(f"{key}={value}" for key, value in settings.items())])
        return cls(VARIANT if settings else LEARNER, name, algorithm, settings)


class Roster:
    """The learners for one log. `wanted` may name them, or say `all`."""

    def __init__(self, data: Dataset, wanted: Sequence[object]) -> None:
        installed = {
            each.name: each
            for each in registry().algorithms.all()
            if "dataset" in each.access and each.goal == "control"
        }
        self.algorithms = dict(installed) if not wanted or "all" in wanted else {}
        self.given: dict[str, object] = {name: name for name in self.algorithms}
        """By which another process finds each."""
        for each in (each for each in wanted if each != "all"):
            algorithm = _named(each)
            if self.algorithms.setdefault(algorithm.name, algorithm).target != algorithm.target:
                raise InputError(f"Two of the learners are called {algorithm.name}. Rename one.")
            self.given[algorithm.name] = each
        self.skipped: dict[str, str] = {}
        """Why each of the others is not tried."""
        for name, algorithm in self.algorithms.items():
            if reason := _misfit(algorithm, data):
                self.skipped[name] = reason
        fitting = {name: each for name, each in self.algorithms.items() if name not in self.skipped}
        self.algorithms = fitting
        if not wanted and not all(each.reserve for each in fitting.values()):
            self.algorithms = {name: each for name, each in fitting.items() if not each.reserve}
        elif not wanted and any(each.pessimism for each in fitting.values()):
            self.algorithms = {name: each for name, each in fitting.items() if each.pessimism}
        reserves = [name for name in fitting if name not in self.algorithms]
        self.skipped |= dict.fromkeys(reserves, "in reserve, for --learners")
        self.defaults = [Candidate.of(name) for name in self.algorithms]

    def variants(self, name: str) -> list[Candidate]:
        """The learner at its other strengths of pessimism."""
        strengths = self.algorithms[name].pessimism.items()
        return [Candidate.of(name, **{key: value}) for key, values in strengths for value in values]

    def share(self, sort: str) -> float:
        """Of the error rate, for one candidate; for the constants, for all of them together.

        What might have been tried counts as what was: every learner's variants, and a tree for
        every teacher.
        """
        learners = len(self.algorithms)
        variants = sum(len(self.variants(name)) for name in self.algorithms)
        total = CONSTANTS_SHARE + DEFAULTS_SHARE + VARIANTS_SHARE * bool(variants)
        default = DEFAULTS_SHARE / (learners + 1)
        shares = {
            CONSTANT: CONSTANTS_SHARE,
            TREE: default / max(learners, 1),
            LEARNER: default,
            VARIANT: VARIANTS_SHARE / max(variants, 1),
        }
        return shares[sort] / total


def _named(wanted: object) -> Algorithm:
    algorithm = find_algorithm(wanted)
    if algorithm.goal in ("prediction", "selection"):
        raise InputError(f"{algorithm.name} learns no policy of its own, so it is no candidate.")
    return algorithm


def _misfit(algorithm: Algorithm, data: Dataset) -> str | None:
    states = data.spaces.observations.n_states
    if algorithm.observations == "finite" and (states is None or states > len(data)):
        return "too many states for a table"
    if data.spaces.actions.sort not in algorithm.actions:
        return f"not for {data.spaces.actions.sort} actions"
    return misfit(algorithm, data.spaces, ["dataset"])
