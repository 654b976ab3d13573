"""Follows one run: takes snapshots of some iterations, and concludes at the end.

Which ones depends on the seed alone, so it always gives the same findings.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_approx import cycle_period, policy_fingerprint
from zoo_core import Policy, TabularMDP, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.errors import Diverged
from zoo_core.experience import ENOUGH_SAMPLES
from zoo_core.runs import Plan
from zoo_core.storage import renamed
from zoo_core.training import Training
from zoo_lab.diagnosis import sampled
from zoo_lab.diagnosis.evidence import Evidence
from zoo_lab.diagnosis.experience import some
from zoo_lab.diagnosis.findings import UNSETTLED, findings
from zoo_lab.diagnosis.finite_sample import FiniteSampleBound
from zoo_lab.diagnosis.gauges import PROBE_SIZE, Gauges
from zoo_lab.diagnosis.history import History

LANDMARKS = 64
REAL_MOVE = 0.1
"""A return to an earlier policy is a cycle only if it changes this share of the actions."""
SMALL_MODEL, EVERY_ITERATION = 150, 1000
"""A model of up to so many states is solved after each of so many iterations."""
STANDING = {"gain": 0.0, "predicted_gain": 0.0, "occupancy_shift": 0.0, "total_variation": 0.0}


def is_due(iteration: int, digits: int) -> bool:
    """Whether a number has at most `digits` binary digits, before its trailing zeros.

    With 4: 1 to 16, then 18, 20, ..., 32, 36, ..., so eight times in each doubling of the run.
    """
    return digits > 0 and iteration % (1 << max(iteration.bit_length() - digits, 0)) == 0


def model_size(plan: Plan) -> int:
    """Its states, or more if they have many successors."""
    assert isinstance(plan.mdp, TabularMDP)
    return max(plan.mdp.model.n_states, plan.mdp.model.n_outcomes // 100)


def solve_is_due(iteration: int, plan: Plan, moved: bool) -> bool:
    """The larger a model, the more seldom it is solved; the largest, only at the end."""
    if (size := model_size(plan)) <= SMALL_MODEL:
        return moved or is_due(iteration, 1)
    # A sweep over the model costs far less than solving it, and a run may be only a few sweeps.
    earliest = size // 8 if plan.config.access == "model" else size // 50
    return iteration >= earliest and is_due(iteration, 2 if size <= 400 else int(size <= 1000))


def _migrated(memory: dict[str, Tree]) -> dict[str, Tree]:
    """What a checkpoint holds of the diagnosis, under today's keys."""
    memory = renamed(looks="snapshots")(memory) | {"data": renamed(seen="drawn")(memory["data"])}
    return {"history": {}, "curve": []} | memory


class Observer:
    """The diagnosis of one run. It reads the learner, and never changes it."""

    def __init__(self, training: Training) -> None:
        plan = self.plan = training.plan
        fresh: Any = {"data": {}, "snapshots": [], "landmarks": None}
        self.memory = _migrated(training.memory.get("diagnosis", fresh))
        training.memory["diagnosis"] = self.memory
        self.gauges, source = Gauges(training, self.memory["data"]), training.source
        self.history = History(self.memory["history"])
        source.watchers.append(lambda batch: self.history.add(batch, source.finished_returns))
        exact = self.gauges.analysis is not None
        # Sweeps over a model, or over a log of one, are so quick that a snapshot costs as much.
        self.digits = 3 if exact and plan.config.access in ("model", "dataset") else 4
        self.every = EVERY_ITERATION if exact and model_size(plan) <= SMALL_MODEL else 0
        self.previous = training.policy
        self.finite_sample = self._finite_sample_bound(training)

    def _finite_sample_bound(self, training: Training) -> FiniteSampleBound | None:
        """It needs every iteration, a discount, and samples that do not follow the policy."""
        plan, source, analysis = self.plan, training.source, self.gauges.analysis
        holds = plan.discount < 1 and not (source.interactive or source.deadline)
        if not (analysis and plan.algorithm.iterates and self.every and holds):
            return None
        state = self.memory.setdefault("finite_sample", {})
        followed = FiniteSampleBound(analysis, plan.algorithm.iterates, state)
        if source.iterations == 0:
            followed.begin(training.policy)
        return followed

    def progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Log what this iteration shows."""
        iteration, old = training.source.iterations, self.previous
        self.previous = training.policy
        self.history.next_iteration()
        due, found = is_due(iteration, self.digits), dict[str, float]()
        with np.errstate(all="ignore"):
            if "eval_return" in metrics and not self.plan.eval_mdp:
                self.memory["curve"].append([training.source.steps, metrics["eval_return"]])
                found |= self.gauges.on_policy(training, self.gauges.recorder.take())
            if self.finite_sample:
                self.finite_sample.follow(training.policy, training.critic, self.gauges.counts())
            if iteration <= self.every:
                standing = self._standing(training)
                found, due = found | standing, due or not standing
            if due:
                found |= self._snapshot(training, old, metrics)
        training.log({f"diagnosis/{name}": value for name, value in found.items()})

    def _standing(self, training: Training) -> dict[str, float]:
        """The measures of a policy that is as it was at the last solve, or else none."""
        analysis, solved = self.gauges.analysis, self.memory.get("solved")
        assert analysis is not None
        table = analysis.mdp.table(training.policy.sampling())
        if not solved or not np.array_equal(table, solved["table"]):
            return {}
        believed = {"believed": analysis.belief(training.critic)} if training.critic else {}
        return {**STANDING, **solved["measures"], **believed}

    def finish(self, training: Training) -> None:
        """Put the measures into the run's result, and the findings into its summary."""
        diverged = isinstance(training.failure, Diverged)
        if training.failure and not diverged:
            return
        gauges, snapshots, final = self.gauges, self.memory["snapshots"], dict[str, Any]()
        played = gauges.recorder.take()
        with np.errstate(all="ignore"):
            if not diverged:
                final = gauges.conclude(training, played, snapshots) | self._overall(training)
            if (counts := gauges.counts()) is not None:
                if (
                    not diverged
                    and self.finite_sample
                    and self.finite_sample.state.get("iterations")
                ):
                    final["bounds"].append(self.finite_sample.conclude(self.previous, counts))
                # The share of the data that would not be covered, were it a fresh visit.
                final["data_uncovered"] = float(
                    counts[counts <= ENOUGH_SAMPLES].sum() / counts.sum()
                )
            source, declared = training.source, self.plan.mdp and self.plan.mdp.reward_range
            evidence = Evidence(
                self.plan,
                training.run.record["result"],
                snapshots,
                final,
                self.history,
                self.memory["curve"],
                played.episodes if played else None,
                largest_reward=max([source.largest_reward, *map(abs, declared or ())]),
                horizon=source.horizon,
                diverged=diverged,
                has_q=self._has_q(training),
            )
            found = findings(evidence)
        cures = {each.flag: each.cure.options for each in found}
        training.report(diagnosis=final | {"flags": list(cures), "cures": cures})
        for each in found:
            training.note(each.sentence, unsettled=each.flag in UNSETTLED)

    def _has_q(self, training: Training) -> bool:
        if training.critic is None or not (states := self._states(probe := self.gauges.probe())):
            return False
        rows, policy, critic = states[0], training.policy, training.critic
        critic = sampled.before_and_after(policy, critic, probe)[0] if probe else critic
        actions = self.plan.spaces.actions.sample(len(rows), np.random.default_rng(0))
        return critic.q(rows, actions) is not None

    def _overall(self, training: Training) -> dict[str, float]:
        """The saved policy's entropy, and how far it is from the first."""
        if not (states := self._states(probe := self.gauges.probe())):
            return {}
        first, last = (sampled.acting(each, probe) for each in (training.first[0], training.policy))
        moved = sampled.move(first, last, *states).metrics
        return sampled.entropy(last, *states) | ({"whole_kl": moved["kl"]} if "kl" in moved else {})

    def _snapshot(
        self,
        training: Training,
        old: Policy,
        metrics: Mapping[str, float],
    ) -> dict[str, float]:
        """Measure one update, and remember what the conclusion will need of it."""
        found: dict[str, float] = {}
        gauges, iteration = self.gauges, training.source.iterations
        snapshot: dict[str, Any] = {"iteration": iteration, "steps": training.source.steps}
        policy, critic, probe = training.policy, training.critic, gauges.probe()
        if states := self._states(probe):
            was, acts = (sampled.acting(each, probe) for each in (old, policy))
            step = sampled.move(was, acts, *states)
            found |= step.metrics | sampled.entropy(acts, *states)
            snapshot |= self._find_cycle(step, iteration)
            found["cycle"] = snapshot.get("cycle", 0)
            if critic:
                now = sampled.before_and_after(policy, critic, probe)[0] if probe else critic
                snapshot["size"] = found["largest_value"] = float(abs(now.v(*states)).max())
        if gauges.analysis and solve_is_due(
            iteration, self.plan, found["total_variation"] > 0 or iteration <= self.every
        ):
            found |= self._solve(training, old, snapshot)
        elif critic and probe and not gauges.analysis:
            found["residual_on_data"] = gauges.residual(training, critic, probe)
            if self.plan.mdp is None and self.plan.split:
                found["believed"] = gauges.start_value(critic, self.plan.split.training, PROBE_SIZE)
        snapshot |= {key: found[key] for key in ("kl", "randomness") if key in found}
        snapshot |= {"epsilon": metrics["epsilon"]} if "epsilon" in metrics else {}
        self.memory["snapshots"].append(snapshot)
        return found

    def _solve(self, training: Training, old: Policy, snapshot: dict[str, Any]) -> dict[str, float]:
        analysis, policy = self.gauges.analysis, training.policy
        assert analysis is not None
        before, after = (analysis.evaluation(each.sampling()) for each in (old, policy))
        found = analysis.update(before, after)
        found |= analysis.measures(after, training.critic, self.gauges.counts())
        if policy.sampling() is not policy:
            found["earned_mode"] = analysis.mdp.value(policy, self.plan.discount)
        kept = ("gain", "guaranteed_gain", "critic_error", "greedy_gap")
        snapshot["exact"] = {key: found[key] for key in kept if key in found}
        snapshot["values"] = [before.value, after.value]
        if self.every:
            same = {key: found[key] for key in ("earned", "loss", "earned_mode") if key in found}
            self.memory["solved"] = {"table": after.policy, "measures": same}
        return found

    def _states(self, probe: Transitions | None) -> tuple[Array, Array | None] | None:
        """States to compare policies in. The first never change, so that cycles show there."""
        if self.gauges.analysis:
            return self.gauges.analysis.landmarks
        if probe is None:
            return None
        if self.plan.split or probe.memories is not None:
            return probe.observations, probe.masks
        if self.memory["landmarks"] is None:
            self.memory["landmarks"] = copy.deepcopy(some(probe, LANDMARKS).arrays())
        both = Transitions.concatenate([Transitions(**self.memory["landmarks"]), probe])
        return both.observations, both.masks

    def _find_cycle(self, step: sampled.Move, iteration: int) -> dict[str, Any]:
        """Fingerprints of both policies, and how long ago the new one last occurred."""
        if step.before is None or step.after is None or self.gauges.data.latest:
            return {}
        landmarks = self.memory["landmarks"]
        fixed = slice(landmarks and len(landmarks["rewards"]))
        before, after = step.before[fixed], step.after[fixed]
        fingerprints = [policy_fingerprint(p.round(6)) for p in (before, after)]
        found: dict[str, Any] = {"fingerprints": fingerprints}
        if sampled.total_variation(before, after, self.plan.spaces) < REAL_MOVE:
            return found
        known = {
            earlier["iteration"] - 1 + at: fingerprint
            for earlier in self.memory["snapshots"]
            for at, fingerprint in enumerate(earlier.get("fingerprints", []))
        }
        known[iteration] = fingerprints[1]
        back = cycle_period(list(known.values()))
        return found | ({"cycle": iteration - list(known)[-1 - back]} if back else {})
