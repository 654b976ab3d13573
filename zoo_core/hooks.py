"""The hooks that a plugin may implement, with `zoo_core.plugin.hookimpl`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pluggy

from zoo_core import plugin

__all__ = ["Hooks"]

hookspec = pluggy.HookspecMarker("zoo")
# The classes of these names stand above the hooks, which cannot import them.
Training: TypeAlias = Any
Run: TypeAlias = Any


class Hooks(Protocol):
    """Hooks that add things, that follow runs, and that connect runs to a tracker."""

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
        """Off-policy evaluators."""

    @hookspec
    def zoo_commands(self) -> Iterable[plugin.Command]:
        """Subcommands of `zoo`."""

    @hookspec
    def zoo_executors(self) -> Iterable[plugin.Executor]:
        """Places to run jobs."""

    @hookspec
    def zoo_checks(self, learner: type) -> Iterable[str]:
        """More checks of a learner's class for `zoo check`: `module:function`, given a `Trial`."""

    @hookspec
    def zoo_tracking_expected(self, cleanup: ExitStack) -> None:
        """A tracked run is about to be planned, which may fail. `cleanup` closes at its end.

        It may be called twice for one run.
        """

    @hookspec
    def zoo_run_started(self, training: Training) -> None:
        """The folder is open and learning is about to start or resume."""

    @hookspec
    def zoo_run_progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """An iteration is over. Call `training.log` to add metrics to it."""

    @hookspec
    def zoo_run_finished(self, training: Training) -> None:
        """The run is over, for better or worse: see `training.run.status`."""

    @hookspec
    def zoo_group_started(self, group: Run) -> None:
        """A comparison or a tuning has opened its folder."""

    @hookspec
    def zoo_group_progress(self, group: Run, run: Run) -> None:
        """One of its runs has ended."""

    @hookspec
    def zoo_group_finished(self, group: Run) -> None:
        """It is over, and its folder is closed."""

    @hookspec
    def zoo_runs_changed(self, runs: Iterable[Run]) -> None:
        """Runs that had ended have gained a file, such as a report."""

    @hookspec(firstresult=True)
    def zoo_find_run(self, name: str) -> Path | None:
        """The folder or policy file for a name that is no path, such as a tracker's id."""

    @hookspec
    def zoo_run_link(self, folder: Path | None) -> plugin.Link:
        """Where else a run can be seen."""
