"""What zoo-lab offers to the registry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from zoo_core.plugin import (
    ANY_ACTIONS,
    Algorithm,
    Budget,
    Command,
    Evaluator,
    Executor,
    Kind,
    hookimpl,
)

if TYPE_CHECKING:
    from zoo_core.training import Training
    from zoo_lab.diagnosis.observer import Observer

_observers: WeakKeyDictionary[Training, Observer] = WeakKeyDictionary()


@hookimpl
def zoo_algorithms() -> list[Algorithm]:
    """What `zoo advise` runs."""
    return [
        Algorithm(
            "advise",
            "zoo_lab.advice.learner:Advisor",
            "Chooses among constant actions, a small tree and the offline learners",
            family="lab",
            access={"dataset": Budget(iterations=1000)},
            actions=ANY_ACTIONS,
            goal="selection",
            quick={"learners": ["pevi"]},
        )
    ]


@hookimpl
def zoo_evaluators() -> list[Evaluator]:
    """The verdict on a policy from a log."""
    return [Evaluator("off-policy", "zoo_lab.offpolicy:evaluate", whole_log=True)]


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The candidates in a checkpoint of `zoo advise`, trees of rules, and limits."""
    return [
        Kind("candidate", "zoo_lab.advice.candidates:Candidate"),
        Kind("tried-candidate", "zoo_lab.advice.choice:Entry"),
        Kind("question", "zoo_lab.rules.tree:Question"),
        Kind("rules", "zoo_lab.rules.tree:Rules"),
        Kind("cap", "zoo_lab.limits.policy:Cap"),
        Kind("limited", "zoo_lab.limits.policy:Limited"),
    ]


@hookimpl
def zoo_executors() -> list[Executor]:
    """Processes on this machine."""
    target = "zoo_lab.jobs.processes:open_pool"
    return [Executor("processes", target, lambda address: address is None)]


@hookimpl
def zoo_commands() -> list[Command]:
    """The commands that weigh and show runs."""
    return [
        Command("advise", "zoo_lab.cli:advise", "From a log to a decision, with a verdict on it"),
        Command("compare", "zoo_lab.cli:compare", "Rank algorithms over seeds, at one budget"),
        Command("tune", "zoo_lab.cli:tune", "Search an algorithm's settings, and confirm the best"),
        Command(
            "report", "zoo_lab.cli:report", "Write a page: the decision from a log, curves and maps"
        ),
        Command("play", "zoo_lab.cli:play", "Watch a policy, or write a GIF of it"),
    ]


@hookimpl
def zoo_run_started(training: Training) -> None:
    """Start the diagnosis."""
    if training.plan.split:
        from zoo_lab.explanation.api import forget

        forget(training)
    if training.plan.config.diagnose:
        from zoo_lab.diagnosis.observer import Observer

        _observers[training] = Observer(training)


@hookimpl
def zoo_run_progress(training: Training, metrics: Mapping[str, float]) -> None:
    """Let it look at an iteration."""
    if observer := _observers.get(training):
        observer.progress(training, metrics)


@hookimpl
def zoo_run_finished(training: Training) -> None:
    """Let it conclude, and say what a policy from a log would change."""
    if observer := _observers.pop(training, None):
        observer.finish(training)
    if training.plan.split:
        from zoo_lab.explanation.api import conclude

        conclude(training)
