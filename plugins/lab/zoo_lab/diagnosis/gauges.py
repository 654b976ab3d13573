"""Measures a policy and its critic against the training data, the evaluation and the model."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core import Critic, Dataset, TabularMDP, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.experience import ENOUGH_SAMPLES, min_episodes, uncovered
from zoo_core.training import Training
from zoo_lab.diagnosis import sampled
from zoo_lab.diagnosis.evidence import Snapshot, exact_measures, late
from zoo_lab.diagnosis.exact import ExactAnalysis, bound, concentrability, lstd_bounds
from zoo_lab.diagnosis.experience import EvaluationRecorder, Played, TrainingData, affordable, some
from zoo_lab.diagnosis.visits import Visits, can_be_mapped, save_visits

PROBE_SIZE = 256


class Gauges:
    """They watch the batches and the evaluations of one run. `state` is for the checkpoint."""

    def __init__(self, training: Training, state: dict[str, Tree]) -> None:
        plan = self.plan = training.plan
        # A log is read again on a resume, so no checkpoint needs to hold any of it.
        exact = isinstance(plan.mdp, TabularMDP) and training.source.memory is None
        self.data = TrainingData(plan, {} if plan.split else state, exact)
        if plan.split:
            self.data.add(plan.split.training.transitions)
        self.recorder = EvaluationRecorder(plan)
        self.analysis: ExactAnalysis | None = None
        if exact and isinstance(plan.mdp, TabularMDP):
            self.analysis = ExactAnalysis(plan.mdp, plan.discount)
        else:
            training.spectators.append(self.recorder)
        training.source.watchers.append(self.data.add)

    def residual(self, training: Training, critic: Critic, steps: Transitions) -> float:
        """The critic's Bellman residual."""
        return sampled.bellman_residual(training.policy, critic, steps, self.plan.discount)

    def probe(self) -> Transitions | None:
        """A few of the training data."""
        sample = self.data.latest or self.data.sample
        return sample and some(sample, affordable(PROBE_SIZE, self.plan.spaces))

    def on_policy(self, training: Training, played: Played | None) -> dict[str, float]:
        """What the episodes of an evaluation show."""
        if played is None:
            return {}
        policy, critic = training.policy, training.critic
        most, episodes = affordable(PROBE_SIZE, self.plan.spaces), played.episodes
        visits = some(episodes.transitions, most)
        found = self._coverage(visits) | sampled.estimated_and_actual_value(policy, critic, played)
        if critic:
            found["residual_on_policy"] = self.residual(training, critic, visits)
            found |= sampled.explained_variance(policy, critic, episodes, self.plan.discount, most)
        return found

    def _coverage(self, visits: Transitions) -> dict[str, float]:
        sample, counts, spaces = self.data.sample, self.counts(), self.plan.spaces
        if counts is not None:
            taken = counts[spaces.observations.indices(visits.observations), visits.actions]
            return {"uncovered": float(np.mean(taken < ENOUGH_SAMPLES))}
        return {"uncovered": float(uncovered(sample, visits, spaces).mean())} if sample else {}

    def conclude(
        self, training: Training, played: Played | None, snapshots: Sequence[Snapshot]
    ) -> dict[str, Any]:
        """The measures of the policy that is saved."""
        if self.analysis:
            return self._conclude_exactly(training, self.analysis, snapshots)
        critic, split = training.critic, self.plan.split
        final: dict[str, Any] = self.on_policy(training, played)
        visits, own = played.episodes.transitions if played else None, None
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
                final["believed"] = self.start_value(critic, log, 20 * PROBE_SIZE)
        if critic and (probe := self.probe()):
            final["residual_on_data"] = self.residual(training, critic, probe)
        if visits and (sample := self.data.sample):
            own = own or Visits(some(visits, len(sample)).observations)
            data = self._shared_visits() or Visits(sample.observations)
            save_visits(training.run, self.plan.spaces, data, own)
        return final

    def _conclude_exactly(
        self, training: Training, analysis: ExactAnalysis, snapshots: Sequence[Snapshot]
    ) -> dict[str, Any]:
        policy, counts = analysis.evaluation(training.policy), self.counts()
        final: dict[str, Any] = analysis.measures(policy, training.critic, counts)
        final["earned_sampling"] = analysis.evaluation(training.policy.sampling()).value
        rows = self.plan.spaces.observations.rows()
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

    def start_value(self, critic: Critic, log: Dataset, episodes: int) -> float:
        """What the critic expects of a log's first few episodes."""
        most = affordable(episodes, self.plan.spaces)
        return float(sampled.start_values(critic, log, most).mean())

    def counts(self) -> Array | None:
        """Of each pair in the training data, in a finite problem."""
        return self.data.counts if self.data.state["drawn"] else None
