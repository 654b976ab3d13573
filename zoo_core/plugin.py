"""What an entry-point module hands to the registry: light descriptions, no heavy imports.

Every `target` is a `"module:name"` string, imported only when the thing is used.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import pluggy

__all__ = [
    "ANY_ACTIONS",
    "Access",
    "Algorithm",
    "Budget",
    "Command",
    "DatasetFormat",
    "Evaluator",
    "Executor",
    "Kind",
    "Link",
    "Problem",
    "hookimpl",
]

hookimpl = pluggy.HookimplMarker("zoo")

Access: TypeAlias = Literal["model", "generative", "online", "dataset"]
ActionKind: TypeAlias = Literal["discrete", "multi-discrete", "continuous", "unbounded", "mixed"]
ANY_ACTIONS: tuple[ActionKind, ...] = ("discrete", "multi-discrete", "continuous", "unbounded")
"""Choices, or amounts. A learner that takes both in one action also declares `mixed`."""


@dataclass(frozen=True)
class Budget:
    """The limits of a run that is given none. Model and dataset access need `iterations`."""

    steps: int | None = None
    iterations: int | None = None


@dataclass(frozen=True)
class Algorithm:
    """A `Learner` class, and what it can learn from."""

    name: str
    target: str | type
    summary: str
    family: str
    access: Mapping[Access, Budget]
    """The kinds of experience it takes, most preferred first, each with a default budget."""
    actions: tuple[ActionKind, ...] = ("discrete",)
    """`continuous` is a bounded Box; `multi-discrete` includes MultiBinary; `mixed` joins both."""
    observations: Literal["any", "finite"] = "any"
    goal: Literal["control", "prediction", "imitation", "selection"] = "control"
    """`selection` chooses among other learners by cross-fitting, so no episode is held out."""
    bootstraps: bool = True
    """False if it has no values to continue a cut episode with, so a time limit ends the task."""
    devices: tuple[str, ...] = ("cpu",)
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By MDP name: settings, and optionally `gamma`, `steps`, `iterations` or `access`."""
    quick: Mapping[str, Any] = field(default_factory=dict)
    """Like a preset: what lets it learn a tiny MDP in seconds, for `zoo check`."""
    pessimism: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The setting that holds it near a log, with values beside its default for `zoo advise`."""
    reserve: bool = False
    """Whether `zoo advise` tries it only where no other learner fits, as it is slow or unsafe."""
    memory: bool = False
    """Whether its setting `memory` can give the policy one."""
    by_access: Mapping[Access, Mapping[str, Any]] = field(default_factory=dict)
    """The defaults of settings that depend on the access. They come after the presets."""
    iterates: Literal["values", "policies"] | None = None
    """Whether each iteration fits Q to one backup, or to the values of the last greedy policy.
    The diagnosis then gives the finite-sample bound of that scheme."""


@dataclass(frozen=True)
class Problem:
    """A named MDP. The target takes the `--mdp-arg` values and returns an MDP or environment."""

    name: str
    target: str
    summary: str


@dataclass(frozen=True)
class Kind:
    """A `Part` class that policy files may contain: a policy, a critic or a piece of one."""

    name: str
    target: str


@dataclass(frozen=True)
class DatasetFormat:
    """A reader: `target(source, columns, spaces or None) -> Dataset`."""

    name: str
    target: str
    accepts: Callable[[object], bool]
    """Whether a source is in this format. Files and folders arrive as `Path`."""
    has_columns: bool = True
    """False if the format says what its arrays are, so a policy's own column flags do not apply."""


@dataclass(frozen=True)
class Evaluator:
    """Judges a policy from a log: `target(policy, dataset, discount, rng) -> dict`.

    The dict is plain JSON, and its `summary` is the text that the user reads.
    """

    name: str
    target: str
    whole_log: bool = False
    """Whether it gets every episode, with `unseen=` marking those that the policy did not learn on.
    Otherwise it gets only those."""


@dataclass(frozen=True)
class Command:
    """`zoo NAME`. The `target` is a click command or group, imported only when it is used.

    `zoo --help` shows the `summary`. For `--json` and the shared options, see `zoo_core.cli`.
    """

    name: str
    target: str
    summary: str


@dataclass(frozen=True)
class Executor:
    """Runs jobs: `target(address, jobs)` is a context manager of a `concurrent.futures` pool."""

    name: str
    target: str
    accepts: Callable[[str | None], bool]
    """Whether it serves a `--cluster` address; None means this machine."""


@dataclass(frozen=True)
class Link:
    """A run's identity in a tracker. Its result has `key`; its summary has `label` and `text`."""

    key: str
    value: str | None
    label: str
    text: str
