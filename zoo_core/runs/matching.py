"""Which algorithms can learn from what the user has."""

import typing
from collections.abc import Iterator
from dataclasses import replace

from zoo_core.errors import InputError
from zoo_core.learner import Learner
from zoo_core.mdp import MDP, GenerativeMDP, TabularMDP
from zoo_core.plugin import ANY_ACTIONS, Access, Algorithm, Budget
from zoo_core.registry import registry
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.code import load_code, name_of

NEEDS: dict[Access, str] = {
    "model": "a tabular model",
    "generative": "a generative model",
    "online": "an environment",
    "dataset": "a --dataset",
}


def find_algorithm(wanted: object) -> Algorithm:
    """From a registered name, `path.py:Class`, a learner class or a description."""
    if isinstance(wanted, Algorithm):
        return wanted
    if isinstance(wanted, str):
        if ":" not in wanted and not wanted.startswith("<"):
            return registry().algorithms.get(wanted)
        wanted = load_code(wanted)
    if not (isinstance(wanted, type) and issubclass(wanted, Learner)):
        raise InputError(f"{wanted!r} is neither an algorithm's name nor a Learner class.")
    registered = {known.target: known for known in registry().algorithms.all()}
    if known := registered.get(name_of(wanted)):
        return known
    summary = (wanted.__doc__ or "").strip().partition("\n")[0]
    budgets = {
        access: Budget(iterations=100) if access in ("model", "dataset") else Budget(100_000)
        for access in list(_annotated_access(wanted)) or ["online"]
    }
    found = Algorithm(wanted.__name__, wanted, summary, "own", budgets, ANY_ACTIONS)
    if parent := next(filter(None, map(registered.get, map(name_of, wanted.__mro__))), None):
        own = {"name": found.name, "target": wanted, "summary": summary, "family": "own"}
        found = replace(parent, **own, presets={})  # type: ignore[arg-type]
    try:
        return replace(found, **wanted.declares)
    except TypeError as error:
        raise InputError(f"{found.name}.declares takes the fields of Algorithm: {error}") from error


def _annotated_access(learner: type) -> Iterator[Access]:
    """What the second parameter of `Learner[MySettings, OnlineSource]` says."""
    for base in getattr(learner, "__orig_bases__", ()):
        for parameter in typing.get_args(base):
            for source in typing.get_args(parameter) or [parameter]:
                if hasattr(source, "access"):
                    yield source.access


def offered_access(mdp: MDP | None, has_dataset: bool = False) -> list[Access]:
    """A dataset rules out every other access: the MDP beside it is only for evaluation."""
    if has_dataset or mdp is None:
        return ["dataset"]
    if isinstance(mdp, TabularMDP):
        return ["model", "generative", "online"]
    return ["generative", "online"] if isinstance(mdp, GenerativeMDP) else ["online"]


def misfit(algorithm: Algorithm, spaces: Spaces, offered: list[Access]) -> str | None:
    """Why this algorithm cannot learn from the `offered` kinds of access, or None if it can."""
    if not any(access in offered for access in algorithm.access):
        return f"it needs {' or '.join(NEEDS[access] for access in algorithm.access)}"
    sort = spaces.actions.sort
    if sort not in algorithm.actions:
        found = "unbounded" if sort == "unbounded" else f"{sort}, {spaces.actions}"
        return f"it takes {' or '.join(algorithm.actions)} actions, and these are {found}"
    if algorithm.observations == "finite" and spaces.observations.n_states is None:
        hint = " (--categorical reads columns as labels)" if "dataset" in offered else ""
        return f"it needs finitely many observations, and these are {spaces.observations}{hint}"
    return None


def fitting(spaces: Spaces, offered: list[Access]) -> list[Algorithm]:
    """The installed algorithms that can learn here."""
    return [each for each in registry().algorithms.all() if not misfit(each, spaces, offered)]
