"""Evaluation while a run learns: the curve, the goal of `--stop-at`, and the policy to save."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core.arrays import Array
from zoo_core.critic import Critic
from zoo_core.envs.rollouts import ENOUGH_STEPS, Spectator
from zoo_core.experience.sources import Source
from zoo_core.policy import Policy
from zoo_core.runs import goal
from zoo_core.runs.evaluation import CURVE_EPISODES
from zoo_core.runs.plan import Plan
from zoo_core.runs.selection import best_of, can_sample, sampling_gain
from zoo_core.runs.testbed import Testbed

# Shares of the steps that were learned from. docs/watching.md gives the rules in words.
CURVE_SHARE, BEST_SHARE, CHOICE_SHARE, FINAL_SHARE, GOAL_SHARE = 0.08, 0.15, 0.05, 0.15, 0.25
QUICK_POINT, QUICK_CHOICE = 5000, 10_000
"""Steps that a point of the curve, and a choice, get on top where steps are quick."""
MOST_CHOICE = 100_000
FIXED_STEPS = 10_000
"""What learning from a model or a small log counts as."""
SHORTLIST = 3
CHECK_GROWTH = 1.03
"""Where no steps pace the checks of a goal, the iterations grow by this factor between two."""
NO_CHECKS = {"step": 0, "iteration": 0, "near_misses": 0, "lowest": math.inf}
FRESH = {"due": [], "spent": 0, "candidates": 0, "shortlist": [], "latest": None, "training": None}

Candidate = dict[str, Any]
"""A policy and its critic, their iteration and steps, and its scores in the better of its forms."""


class Monitor:
    """Decides by steps and the seed alone. All that changes is in `state`, for the checkpoint."""

    def __init__(self, plan: Plan, source: Source) -> None:
        self.plan, self.config, self.source = plan, plan.config, source
        self.testbed = Testbed.of(mdp, plan) if (mdp := plan.eval_mdp or plan.mdp) else None
        self.steers = self.config.keep_best or self.config.stop_at is not None
        self.state: dict[str, Any] = FRESH | {"checks": NO_CHECKS, "reached": None}
        """It is replaced and never changed, so a failed evaluation can be taken back."""
        self._seconds = 0.0

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a checkpoint, whose run may have had another goal, or kept the best."""
        self.state = self.state | state
        aim = self.config.stop_at
        if reached := self.reached:
            other_form = self.config.save == ("mode" if reached["stochastic"] else "sampling")
            if aim is None or aim > reached["goal"] or other_form:
                self._set(reached=None, checks=NO_CHECKS)
        if not self.config.keep_best:
            self._set(candidates=0, shortlist=[], latest=None)

    def _set(self, **changes: Any) -> None:
        self.state = self.state | changes

    @property
    def reached(self) -> dict[str, Any] | None:
        """How the goal was shown to be reached, if it was."""
        return self.state["reached"] and dict(self.state["reached"])

    @property
    def goal(self) -> dict[str, Any] | None:
        """What the result says of `--stop-at`."""
        if self.config.stop_at is None:
            return None
        proof = {key: (self.reached or {}).get(key) for key in ("mean", "episodes")}
        return {"return": self.config.stop_at, "reached": bool(self.reached), **proof}

    @property
    def steps(self) -> int:
        """What the shares are shares of."""
        return max(self.source.steps, FIXED_STEPS * self.source.fixed)

    def note_training(self, train_return: float | None) -> None:
        """Follow the return while learning, over the last few iterations."""
        if train_return is not None:
            before = self.state["training"]
            self._set(training=train_return if before is None else (before + train_return) / 2)

    def schedule(self, progress_before: float, steps_before: int, learn_seconds: float) -> bool:
        """Note what is due after this iteration, and say whether anything is."""
        source, checks, due = self.source, self.state["checks"], []
        if self.testbed and self._curve_is_due(progress_before, learn_seconds):
            due.append("curve")
        if self.testbed and self.config.stop_at is not None and source.progress < 1:
            by_steps = source.steps > steps_before and not self.testbed.exact
            place = "step" if by_steps else "iteration"
            due += ["goal"] * ((source.steps if by_steps else source.iterations) >= checks[place])
        self._set(due=due)
        return bool(due)

    def _curve_is_due(self, progress_before: float, learn_seconds: float) -> bool:
        assert self.testbed is not None
        source, count = self.source, self.config.evaluations
        # A learner with an iteration cap often converges long before it.
        doubled = bool(source.budget.iterations) and source.iterations.bit_count() == 1
        crossed = int(progress_before * count) < int(source.progress * count) < count
        if not (count and (crossed or doubled)):
            return False
        if self.testbed.exact:  # A solve has no steps. Unless it decides anything, time limits it.
            return self.config.keep_best or self._seconds < 1 + learn_seconds / 3
        spread = source.progress if source.exhausted else 1
        return bool(self.state["spent"] < self._curve_steps(spread * self.steps))

    def _curve_steps(self, learned: float) -> float:
        assert self.testbed is not None
        if self.config.keep_best:
            return math.inf if self.testbed.quick else BEST_SHARE * learned
        return CURVE_SHARE * learned + self.testbed.quick * QUICK_POINT * self.config.evaluations

    def evaluate(
        self, policy: Policy, critic: Critic | None, spectators: Sequence[Spectator]
    ) -> dict[str, float]:
        """Do what is due, and give the metrics."""
        metrics, began = dict[str, float](), time.perf_counter()
        if "curve" in self.state["due"]:
            metrics |= self._point(policy, critic, () if self.plan.eval_mdp else spectators)
            self._seconds += time.perf_counter() - began
        if "goal" in self.state["due"] and self.config.stop_at is not None:
            metrics |= self._check(policy, self.config.stop_at)
        return metrics

    def _forms(self, policy: Policy) -> list[bool]:
        """Whether it draws its actions, for each form in which it may be saved."""
        if self.config.save == "mode" or not can_sample(policy):
            return [False]
        return [True] if self.config.save == "sampling" else [False, True]

    def _point(
        self, policy: Policy, critic: Critic | None, spectators: Sequence[Spectator]
    ) -> dict[str, float]:
        forms = self._forms(policy)[: 2 if self.config.keep_best else 1]
        first, about = self._scores(in_form(policy, forms[0]), len(forms), spectators)
        scores = [first, *(self._scores(in_form(policy, f), len(forms), ())[0] for f in forms[1:])]
        if self.config.keep_best:
            count = min(map(len, scores))
            better = int(np.argmax([each[:count].mean() for each in scores]))
            latest: Candidate = {"policy": policy, "critic": critic, "stochastic": forms[better]}
            latest |= {"iteration": self.source.iterations, "steps": self.source.steps}
            latest["scores"] = scores[better]
            shortlist = ranked([*self.state["shortlist"], latest])[:SHORTLIST]
            self._set(shortlist=shortlist, latest=latest, candidates=self.state["candidates"] + 1)
        keys = (self.curve_key, f"{self.curve_key}_sampling")
        return about | {key: float(each.mean()) for key, each in zip(keys, scores, strict=False)}

    @property
    def curve_key(self) -> str:
        """The metric that the curve is logged as."""
        return "eval_value" if self.testbed and self.testbed.exact else "eval_return"

    def _scores(
        self, policy: Policy, forms: int, spectators: Sequence[Spectator]
    ) -> tuple[Array, dict[str, float]]:
        """The returns, or the exact value; and what else the episodes showed."""
        testbed = self.testbed
        assert testbed is not None
        if testbed.exact:
            return np.array([testbed.value(policy)]), {}
        # Candidates meet the same starts, so that luck in those does not rank them.
        rng = self.plan.rng("curve", 0 if self.config.keep_best else self.source.iterations)
        whole = self._curve_steps(max(self.steps, self.config.steps or 0))
        steps = math.inf if testbed.quick else whole / self.config.evaluations / forms
        played = testbed.play_within(policy, rng, steps, (1, CURVE_EPISODES), spectators)
        self._set(spent=self.state["spent"] + played.cost)
        about = {f"eval_info/{key}": mean for key, mean in played.info_means.items()}
        return played.returns, about | {"eval_length": float(played.lengths.mean())}

    def _check(self, policy: Policy, aim: float) -> dict[str, float]:
        testbed = self.testbed
        assert testbed is not None
        source, before = self.source, self.state["checks"]
        rng, steps = self.plan.rng("goal", source.iterations), GOAL_SHARE * self.steps
        known = {key: before[key] for key in ("near_misses", "lowest")}
        known["steps"] = steps + testbed.quick * ENOUGH_STEPS
        forms, made = self._forms(policy), list[goal.Check]()
        # Where only its draws pass, the mode is heard again: one bad episode may have ended it.
        for form, first in [*((form, 1) for form in forms), (False, goal.FEW)]:
            if len(made) == len(forms) and not (len(forms) == 2 and made[-1].passed):
                break
            made.append(goal.check(testbed, in_form(policy, form), aim, rng, first=first, **known))
            if made[-1].passed:
                proof = {"mean": made[-1].mean, "episodes": made[-1].episodes or None}
                self._set(reached={"goal": aim, "stochastic": form, **proof})
                if not form:
                    break
        spent = sum(each.steps for each in made)
        glance = sum(each.steps / max(each.episodes, 1) for each in made)
        checks = {
            "step": source.steps + max(5 * glance, 2 * spent) / (3 if testbed.quick else 1),
            "iteration": source.iterations * CHECK_GROWTH,
            "near_misses": before["near_misses"] + any(c.episodes >= goal.FEW for c in made),
            "lowest": min(before["lowest"], *(each.lowest for each in made)),
        }
        self._set(checks=checks)
        return {"check_return": made[0].mean}

    @property
    def best(self) -> Candidate | None:
        """The leader so far, under `--keep-best`."""
        return next(iter(self.state["shortlist"]), None)

    @property
    def lacks_latest(self) -> bool:
        """Whether `--keep-best` has yet to see the present policy."""
        seen = self.state["latest"] and self.state["latest"]["iteration"] == self.source.iterations
        return self.config.keep_best and not seen

    def consider(self, policy: Policy, critic: Critic | None) -> dict[str, float]:
        """Make the present policy a candidate."""
        return self._point(policy, critic, ())

    def choose(
        self, policy: Policy, critic: Critic | None
    ) -> tuple[Policy, Critic | None, dict[str, Any]]:
        """The policy to save, its critic, and what the result says of the choice."""
        about: dict[str, Any] = {}
        if self.config.keep_best and not self.reached:
            winner = self._winner()
            policy, critic = winner["policy"], winner["critic"]
            about["best"] = self.describe(winner)
        forms = self._forms(policy)
        if forms == [True]:
            about["sampling"] = {"why": "asked"}
        elif self.reached and self.reached["stochastic"]:
            about["sampling"] = {"why": "goal"}
        elif len(forms) == 2 and (testbed := self._referee):
            rng, steps = self.plan.rng("form"), self._choice_steps(testbed)
            hint = self.state["training"] if testbed.mdp is self.plan.mdp else None
            if gain := sampling_gain(testbed, policy, rng, steps, hint, self.source.largest_reward):
                about["sampling"] = {"why": "better", **gain}
        return in_form(policy, "sampling" in about), critic, about

    def describe(self, kept: Candidate) -> dict[str, int]:
        """What the result says of the policy that `--keep-best` saved."""
        when = {key: kept[key] for key in ("iteration", "steps")}
        return when | {"candidates": self.state["candidates"]}

    def last_point(self, result: dict[str, Any]) -> dict[str, float]:
        """The end of the curve: the final evaluation, if that was of the last policy."""
        if "best" in result and result["best"]["iteration"] < self.source.iterations:
            return {self.curve_key: float(self.state["latest"]["scores"].mean())}
        there = result.get("eval_mdp", result)
        keys = {"eval_return": "return_mean", "eval_value": "value"}
        return {metric: there[key] for metric, key in keys.items() if key in there}

    @property
    def _referee(self) -> Testbed | None:
        """An MDP that is only evaluated on decides nothing, unless the user asked it to steer."""
        plan = self.plan
        if self.steers:
            return self.testbed
        learned_there = plan.split is None and plan.algorithm.goal == "control"
        return Testbed.of(plan.mdp, plan) if plan.mdp and learned_there else None

    def _choice_steps(self, testbed: Testbed) -> float:
        return min(CHOICE_SHARE * self.steps + testbed.quick * QUICK_CHOICE, MOST_CHOICE)

    def _winner(self) -> Candidate:
        assert self.testbed is not None
        by_time = {each["iteration"]: each for each in self.state["shortlist"]}
        by_time[self.state["latest"]["iteration"]] = self.state["latest"]
        finalists: list[Candidate] = [by_time[iteration] for iteration in sorted(by_time)]
        policies = [in_form(each["policy"], each["stochastic"]) for each in finalists]
        rng, steps = self.plan.rng("best"), 2 * self._choice_steps(self.testbed)
        return finalists[best_of(self.testbed, policies, shared_scores(finalists), rng, steps)]


def in_form(policy: Policy, stochastic: bool) -> Policy:
    """The policy that draws its actions, or the policy as it is."""
    return policy.sampling() if stochastic else policy


def shared_scores(candidates: Sequence[Candidate]) -> Array:
    """A row for each, of the episodes that all have played."""
    count = min(len(each["scores"]) for each in candidates)
    return np.array([each["scores"][:count] for each in candidates])


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The best first; of equals, the latest."""
    means = shared_scores(candidates).mean(axis=1)
    order = np.lexsort(([each["iteration"] for each in candidates], means))
    return [candidates[at] for at in order[::-1]]
