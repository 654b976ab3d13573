"""Stops a trial that is behind the median of the earlier ones.

The medians travel with the job, so a worker needs no line back to the search.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zoo_core import TabularMDP
from zoo_core.envs import translate
from zoo_core.runs import curve_point, prediction_error
from zoo_core.training import Training

STAGES = (0.25, 0.5, 0.75)
"""The shares of its budget at which a trial may be pruned."""
EARLIER_TRIALS = 4
LOWEST = -1e300
"""Minus infinity, as JSON can hold it."""


def medians(earlier: Sequence[Sequence[float]]) -> list[float]:
    """The score to reach at each stage, given the stages of the trials that have ended."""
    reached = ([each[at] for each in earlier if len(each) > at] for at in range(len(STAGES)))
    return [statistics.median(s) if len(s) >= EARLIER_TRIALS else LOWEST for s in reached]


@dataclass(frozen=True)
class Pruner:
    """A run listener."""

    thresholds: Sequence[float]

    def zoo_run_started(self, training: Training) -> None:
        """Remember what a resumed trial had reached."""
        if training.memory.setdefault("pruning", {"stages": [], "pruned": False})["pruned"]:
            training.stop()

    def zoo_run_progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Prune the trial if it is behind at a stage, and has budget left to save."""
        memory, progress = training.memory["pruning"], training.source.progress
        passed = sum(progress >= share for share in STAGES)
        if passed > len(memory["stages"]) and progress < 1 and not training.learner.converged:
            score = _score(training, passed)
            memory["stages"] += [score] * (passed - len(memory["stages"]))
            if score < self.thresholds[passed - 1]:
                memory["pruned"] = True
                training.stop()

    def zoo_run_finished(self, training: Training) -> None:
        """Put the stages into the run's result."""
        training.report(**training.memory["pruning"])


def _score(training: Training, stage: int) -> float:
    plan = training.plan
    assert plan.mdp is not None
    if plan.algorithm.goal == "prediction" and isinstance(plan.mdp, TabularMDP):
        return -prediction_error(training.saved_policy(), plan.mdp, plan.discount)
    rng = plan.rng("pruning", stage)
    mdp = plan.eval_mdp or plan.mdp
    [score] = curve_point(translate(training.policy, mdp.spaces), mdp, plan.discount, rng).values()
    return max(LOWEST, score)
