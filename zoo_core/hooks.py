"""The hooks that a plugin may implement, with `zoo_core.plugin.hookimpl`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

import pluggy

from zoo_core import plugin

if TYPE_CHECKING:
    from zoo_core.training import Training

hookspec = pluggy.HookspecMarker("zoo")


class Hooks(Protocol):
    """Seven hooks that add things, and three that follow a run."""

    @hookspec
    def zoo_algorithms(self) -> Iterable[plugin.Algorithm]:
        """Learners for `zoo train`."""

    @hookspec
    def zoo_mdps(self) -> Iterable[plugin.Problem]:
        """MDPs that can be named."""

    @hookspec
    def zoo_policy_kinds(self) -> Iterable[plugin.Kind]:
        """Classes that a policy file or a checkpoint may contain."""

    @hookspec
    def zoo_dataset_formats(self) -> Iterable[plugin.DatasetFormat]:
        """Readers for `--dataset`."""

    @hookspec
    def zoo_evaluators(self) -> Iterable[plugin.Evaluator]:
        """Ways to judge a policy from a log."""

    @hookspec
    def zoo_commands(self) -> Iterable[plugin.Command]:
        """Subcommands of `zoo`."""

    @hookspec
    def zoo_executors(self) -> Iterable[plugin.Executor]:
        """Places to run jobs."""

    @hookspec
    def zoo_run_started(self, training: Training) -> None:
        """The folder is open and learning is about to start or resume."""

    @hookspec
    def zoo_run_progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """An iteration is over. Call `training.log` to add metrics to it."""

    @hookspec
    def zoo_run_finished(self, training: Training) -> None:
        """The run is over, for better or worse: see `training.run.status`."""
