"""Follows one run: takes snapshots of some iterations, and concludes at the end.

Which ones depends on the iteration's number alone, so a seed always gives the same findings.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_approx import cycle_period, policy_fingerprint
from zoo_core import Critic, Dataset, Policy, TabularMDP, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.errors import Diverged
from zoo_core.experience import ENOUGH_SAMPLES, min_episodes, uncovered
from zoo_core.runs import Plan
from zoo_core.storage import renamed
from zoo_core.training import Training
from zoo_lab.diagnosis import sampled
from zoo_lab.diagnosis.exact import ExactAnalysis, bound, concentrability, lstd_bounds
from zoo_lab.diagnosis.experience import EvaluationRecorder, TrainingData, affordable, some
from zoo_lab.diagnosis.findings import Evidence, exact_measures, findings, late
from zoo_lab.diagnosis.visits import Visits, can_be_mapped, save_visits

PROBE_SIZE = 256
LANDMARKS = 64
REAL_MOVE = 0.1
"""A return to an earlier policy is a cycle only if it changes this share of the actions."""


def is_due(iteration: int, digits: int) -> bool:
    """Whether a number has at most `digits` binary digits, before its trailing zeros.

    With 4: 1 to 16, then 18, 20, ..., 32, 36, ..., so eight times in each doubling of the run.
    """
    return digits > 0 and iteration % (1 << max(iteration.bit_length() - digits, 0)) == 0


def solve_is_due(iteration: int, plan: Plan, moved: bool) -> bool:
    """The larger a model, the more seldom it is solved; the largest, only at the end."""
    assert isinstance(plan.mdp, TabularMDP)
    size = max(plan.mdp.model.n_states, len(plan.mdp.model.pair) // 100)
    if size <= 150:
        return moved or is_due(iteration, 1)
    # A sweep over the model costs far less than solving it, and a run may be only a few sweeps.
    earliest = size // 8 if plan.config.access == "model" else size // 50
    return iteration >= earliest and is_due(iteration, 2 if size <= 400 else int(size <= 1000))


def _migrated(memory: dict[str, Tree]) -> dict[str, Tree]:
    """What a checkpoint holds of the diagnosis, under today's keys."""
    return renamed(looks="snapshots")(memory) | {"data": renamed(seen="drawn")(memory["data"])}


class Observer:
    """The diagnosis of one run. It reads the learner, and steps no environment."""

    def __init__(self, training: Training) -> None:
        plan = self.plan = training.plan
        fresh: Any = {"data": {}, "snapshots": [], "returns": [0.0, 0], "landmarks": None}
        self.memory = _migrated(training.memory.get("diagnosis", fresh))
        training.memory["diagnosis"] = self.memory
        # A log is read again on a resume, so no checkpoint needs to hold any of it.
        exact = isinstance(plan.mdp, TabularMDP) and training.source.memory is None
        self.data = TrainingData(plan, {} if plan.split else self.memory["data"], exact)
        if plan.split:
            self.data.add(plan.split.training.transitions)
        self.recorder = EvaluationRecorder(plan.spaces)
        self.analysis: ExactAnalysis | None = None
        if exact and isinstance(plan.mdp, TabularMDP):
            self.analysis = ExactAnalysis(plan.mdp, plan.discount)
        else:
            training.spectators.append(self.recorder)
        training.source.watchers.append(self.data.add)
        # Sweeps over a model, or over a log of one, are so quick that a snapshot costs as much.
        self.digits = 3 if self.analysis and plan.config.access in ("model", "dataset") else 4
        self.previous = training.policy

    def progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Log what this iteration shows, if a snapshot is due."""
        iteration, old = training.source.iterations, self.previous
        self.previous = training.policy
        if "train_return" in metrics:
            total, count = self.memory["returns"]
            self.memory["returns"] = [total + metrics["train_return"], count + 1]
        due = is_due(iteration, self.digits)
        if due or "eval_return" in metrics:
            with np.errstate(all="ignore"):
                found = self._on_policy(training, self.recorder.take())
                if due:
                    found |= self._snapshot(training, old, iteration)
            training.log({f"diagnosis/{name}": value for name, value in found.items()})

    def finish(self, training: Training) -> None:
        """Put the measures into the run's result, and the findings into its summary."""
        diverged = isinstance(training.failure, Diverged)
        if training.failure and not diverged:
            return
        with np.errstate(all="ignore"):
            final = {} if diverged else self._conclude(training)
        if (counts := self._counts()) is not None:
            # The share of the data that would not be covered, were it a fresh visit.
            final["data_uncovered"] = float(counts[counts <= ENOUGH_SAMPLES].sum() / counts.sum())
        source, declared = training.source, self.plan.mdp and self.plan.mdp.reward_range
        reward = max([source.largest_reward, *map(abs, declared or ())])
        result, snapshots = training.run.record["result"], self.memory["snapshots"]
        evidence = Evidence(self.plan, result, snapshots, final, reward, source.horizon, diverged)
        found = findings(evidence)
        training.report(diagnosis=final | {"flags": list(found)})
        for flag, sentence in found.items():
            training.note(sentence, unsettled=flag in ("divergence", "oscillation"))

    def _snapshot(self, training: Training, old: Policy, iteration: int) -> dict[str, float]:
        """Measure one update, and remember what the conclusion will need of it."""
        found: dict[str, float] = {}
        snapshot: dict[str, Any] = {"iteration": iteration}
        critic, probe = training.critic, self._probe()
        if states := self._states(probe):
            was, acts = (sampled.acting(each, probe) for each in (old, training.policy))
            step = sampled.move(was, acts, *states)
            found |= step.metrics
            snapshot |= self._find_cycle(step, iteration)
            found["cycle"] = snapshot.get("cycle", 0)
            if critic:
                now = (
                    sampled.before_and_after(training.policy, critic, probe)[0] if probe else critic
                )
                snapshot["size"] = found["largest_value"] = float(abs(now.v(*states)).max())
        if self.analysis and solve_is_due(iteration, self.plan, found["total_variation"] > 0):
            before = self.analysis.evaluation(old.sampling())
            after = self.analysis.evaluation(training.policy.sampling())
            found |= self.analysis.update(before, after)
            found |= self.analysis.measures(after, critic, self._counts())
            snapshot["exact"] = dict(found)
            snapshot["values"] = [before.value, after.value]
        elif critic and probe and not self.analysis:
            found["residual_on_data"] = self._residual(training, critic, probe)
            if self.plan.mdp is None and self.plan.split:
                found["believed"] = self._start_value(critic, self.plan.split.training, PROBE_SIZE)
        total, count = self.memory["returns"]
        if count:
            snapshot["return"], self.memory["returns"] = total / count, [0.0, 0]
        self.memory["snapshots"].append(snapshot)
        return found

    def _residual(self, training: Training, critic: Critic, steps: Transitions) -> float:
        return sampled.bellman_residual(training.policy, critic, steps, self.plan.discount)

    def _probe(self) -> Transitions | None:
        sample = self.data.latest or self.data.sample
        return sample and some(sample, affordable(PROBE_SIZE, self.plan.spaces))

    def _states(self, probe: Transitions | None) -> tuple[Array, Array | None] | None:
        """States to compare policies in. The first never change, so that cycles show there."""
        if self.analysis:
            return self.analysis.landmarks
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
        if step.before is None or step.after is None or self.data.latest:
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

    def _on_policy(self, training: Training, played: Dataset | None) -> dict[str, float]:
        """What the episodes of an evaluation show."""
        if played is None:
            return {}
        critic, discount = training.critic, self.plan.discount
        visits = some(played.transitions, affordable(PROBE_SIZE, self.plan.spaces))
        found = self._coverage(visits)
        if critic is None:
            return found | {"earned": float(played.returns(discount).mean())}
        found["residual_on_policy"] = self._residual(training, critic, visits)
        return found | sampled.estimated_and_actual_value(training.policy, critic, played, discount)

    def _coverage(self, visits: Transitions) -> dict[str, float]:
        sample, counts, spaces = self.data.sample, self._counts(), self.plan.spaces
        if counts is not None:
            taken = counts[spaces.observations.indices(visits.observations), visits.actions]
            return {"uncovered": float(np.mean(taken < ENOUGH_SAMPLES))}
        return {"uncovered": float(uncovered(sample, visits, spaces).mean())} if sample else {}

    def _conclude(self, training: Training) -> dict[str, Any]:
        """The measures of the policy that is saved."""
        if self.analysis:
            return self._conclude_exactly(training, self.analysis)
        critic, split, played = training.critic, self.plan.split, self.recorder.take()
        final: dict[str, Any] = self._on_policy(training, played)
        visits, own = played.transitions if played else None, None
        if played is None and split:
            # With no simulator, the policy's visits are its own actions in the log's states.
            log = split.held_out or split.training
            log = log if log.n_groups >= min_episodes(log) else split.training
            visits = copy.copy(some(log.transitions, affordable(PROBE_SIZE, self.plan.spaces)))
            rng = self.plan.rng("diagnosis")
            visits.actions = training.policy.act(visits.observations, visits.masks, rng)
            final |= self._coverage(visits)
            own = self._shared_visits(log)
            if critic:
                final["believed"] = self._start_value(critic, log, 20 * PROBE_SIZE)
        if critic and (probe := self._probe()):
            final["residual_on_data"] = self._residual(training, critic, probe)
        if visits and (sample := self.data.sample):
            own = own or Visits(some(visits, len(sample)).observations)
            data = self._shared_visits() or Visits(sample.observations)
            save_visits(training.run, self.plan.spaces, data, own)
        return final

    def _conclude_exactly(self, training: Training, analysis: ExactAnalysis) -> dict[str, Any]:
        policy, counts = analysis.evaluation(training.policy), self._counts()
        final: dict[str, Any] = analysis.measures(policy, training.critic, counts)
        final["earned_sampling"] = analysis.evaluation(training.policy.sampling()).value
        snapshots, rows = self.memory["snapshots"], self.plan.spaces.observations.rows()
        bounds = []
        if training.critic and self.plan.algorithm.goal == "control":
            last = [each for each in exact_measures(late(snapshots)) if "critic_error" in each]
            bounds = analysis.bounds(policy, training.critic, counts, [*last, final])
        if training.critic:
            bounds += lstd_bounds(policy, training.critic, rows)
        if guaranteed := [each for each in exact_measures(snapshots) if "guaranteed_gain" in each]:
            worst = min(guaranteed, key=lambda each: each["gain"])
            losses = (0.0 - worst["gain"], 0.0 - worst["guaranteed_gain"])
            bounds.append(bound("surrogate", "the worst update", *losses))
        if counts is not None:
            best = analysis.best.pair_distribution
            final["optimal_concentrability"] = concentrability(best, counts)
        data = None if counts is None else Visits(rows, counts.sum(axis=1))
        data = self._shared_visits() or data
        save_visits(training.run, self.plan.spaces, data, Visits(rows, policy.occupancy))
        return final | {"bounds": bounds}

    def _shared_visits(self, log: Dataset | None = None) -> Visits | None:
        """Of the training log by default, if a map has to hide what few of its episodes hold."""
        log = log or (self.plan.split.training if self.plan.split else None)
        if log is None or min_episodes(log) == 1 or not can_be_mapped(log.spaces):
            return None
        return Visits.of_log(log)

    def _start_value(self, critic: Critic, log: Dataset, episodes: int) -> float:
        most = affordable(episodes, self.plan.spaces)
        return float(sampled.start_values(critic, log, most).mean())

    def _counts(self) -> Array | None:
        return self.data.counts if self.data.state["drawn"] else None
