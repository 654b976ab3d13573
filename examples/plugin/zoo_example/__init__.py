"""An outside plugin: an algorithm, an MDP, a subcommand and a run listener."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from zoo_core.plugin import Algorithm, Budget, Command, Problem, hookimpl

if TYPE_CHECKING:
    from zoo_core.training import Training


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """The learner is named, not imported, so that `zoo list` stays quick."""
    return [
        Algorithm(
            name="expected-sarsa",
            target="zoo_example.expected_sarsa:ExpectedSarsa",
            summary="Expected Sarsa with a table",
            family="example",
            access={"online": Budget(steps=100_000)},
            observations="finite",
            quick={"steps": 2_000, "rollout_steps": 100},
        )
    ]


@hookimpl
def zoo_mdps() -> list[Problem]:
    """The target's parameters become `--mdp-arg`."""
    return [Problem("machine", "zoo_example.machine:machine", "Run a wearing machine or repair it")]


@hookimpl
def zoo_commands() -> list[Command]:
    """The command is imported only when it is used."""
    return [Command("optimum", "zoo_example.command:optimum", "Solve a tabular MDP exactly")]


@hookimpl
def zoo_run_progress(training: Training, metrics: Mapping[str, float]) -> None:
    """Add a curve to every run. `memory` survives a resume."""
    if "train_return" in metrics:
        latest = metrics["train_return"]
        smooth = 0.9 * training.memory.get("example", latest) + 0.1 * latest
        training.memory["example"] = smooth
        training.log({"smooth_return": smooth})


@hookimpl
def zoo_run_finished(training: Training) -> None:
    """Add a line to its summary."""
    if "example" in training.memory:
        training.note(f"While exploring, it lately earned {training.memory['example']:.3g}.")
