"""Judges a way of learning on every episode: each by a policy that learned on the other folds."""

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from zoo_core import Dataset, Learner, Policy
from zoo_core.arrays import Array
from zoo_core.runs import DivergenceGuard
from zoo_lab.offpolicy.appraisal import Appraisal
from zoo_lab.offpolicy.estimation import Estimator, Sample, units_of
from zoo_lab.offpolicy.log import Choices, States

FOLDS = {5: 10_000, 3: 100_000}
"""The most work at which a log gets so many folds. Any larger log gets two."""
BACKUPS = 10
CELL_STEPS = 10
"""What each fold should have in a cell of a table, on average."""


def work_of(data: Dataset) -> int:
    """A measure of what one fit costs. Single decisions need no Bellman backups."""
    return len(data) * (1 if data.transitions.terminated.all() else BACKUPS)


def learned(learner: Learner[Any, Any]) -> Policy:
    """Step a learner to its end, with no run around it. The policy carries its critic."""
    source, guard = learner.source, DivergenceGuard(learner)
    with contextlib.closing(learner), np.errstate(over="ignore", invalid="ignore"):
        while not learner.converged and source.iterations < (source.budget.iterations or math.inf):
            guard.check(learner.step(), learner.policy, learner.critic)
            source.iterations += 1
    policy = copy.copy(learner.policy)
    policy.critic = learner.critic
    return policy


class CrossFitting:
    """The folds of a log, and its estimator. Equal seeds give estimates that can be paired.

    Only the episodes marked `unseen` are judged on, by default all.
    """

    def __init__(
        self, data: Dataset, discount: float, seed: int, unseen: Array | None = None
    ) -> None:
        self.data, self.discount, self.seed = data, discount, seed
        self.unseen = np.ones(data.n_episodes, bool) if unseen is None else unseen

    @cached_property
    def count(self) -> int:
        """More folds leave each policy more to learn from, and cost more fits."""
        data = self.data
        count = next((count for count, most in FOLDS.items() if work_of(data) <= most), 2)
        if data.spaces.actions.continuous:  # Networks take as long on a small log.
            return 2
        if count > 2 and (columns := self.estimator.columns).table:
            return int(np.clip(len(data) // (CELL_STEPS * (columns.cells.max() + 1)), 2, count))
        return count

    @cached_property
    def folds(self) -> Array:
        """That of each episode. The pieces of one person's record stay together."""
        units, rng = units_of(self.data), np.random.default_rng([self.seed, 1])
        return np.asarray(rng.permutation(units.max() + 1)[units] % self.count)

    def without(self, fold: int | None) -> Dataset:
        """The episodes of the other folds; for None, all."""
        return self.data if fold is None else self._others[fold]

    @cached_property
    def _others(self) -> list[Dataset]:
        return [self.data.select(self.folds != fold) for fold in range(self.count)]

    @cached_property
    def estimator(self) -> Estimator:
        """Of the whole log."""
        return Estimator(self.data, self.discount, np.random.default_rng([self.seed, 2]))

    @cached_property
    def sample(self) -> Sample:
        """The episodes that are judged on."""
        return self.estimator.sample(self.unseen)

    def appraise(self, policies: Sequence[Policy], candidates: float = 1) -> Appraisal:
        """Of the policies that each learned `without` one fold."""
        estimator, owners = self._by_fold
        log, states = estimator.log, estimator.columns.states
        rng, parts = np.random.default_rng([self.seed, 3]), []
        likelihoods: Array | None = np.zeros(len(log.here))
        for fold, policy in enumerate(policies):
            own, part = np.flatnonzero(owners == fold), log.part(self.folds == fold)
            masks = None if states.masks is None else states.masks[own]
            asked = States(states.rows[own], masks, own.searchsorted(states.numbers))
            found = Choices.of(policy, part, asked, estimator.columns.table, rng)
            parts.append((own[found.states], found.actions, found.probabilities))
            if found.log_likelihoods is None or likelihoods is None:
                likelihoods = None
            else:
                likelihoods[part.here] = found.log_likelihoods
        at, actions, probabilities = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(at, kind="stable")
        choices = Choices(at[order], actions[order], probabilities[order], likelihoods)
        return estimator.appraise(choices, self.sample, candidates=candidates, folds=self.count)

    def in_sample(self, policy: Policy) -> Appraisal:
        """Of a policy that learned on every episode. It flatters, so only bad news counts."""
        estimator, rng = self.estimator, np.random.default_rng([self.seed, 4])
        columns = estimator.columns
        choices = Choices.of(policy, estimator.log, columns.states, columns.table, rng)
        return estimator.appraise(choices, self.sample)

    @cached_property
    def _by_fold(self) -> tuple[Estimator, Array]:
        """An estimator in which each state belongs to one fold, and the fold of each.

        A table's cell would otherwise judge a policy by the very steps that it learned on.
        """
        estimator = copy.copy(self.estimator)
        log, states = estimator.log, estimator.columns.states
        folds = self.folds[log.at_states(log.episodes, log.episodes)]
        if not estimator.columns.table:
            return estimator, folds
        pairs, numbers = np.unique(states.numbers * self.count + folds, return_inverse=True)
        at, owners = np.divmod(pairs, self.count)
        masks = None if states.masks is None else states.masks[at]
        estimator.columns = copy.copy(estimator.columns)
        estimator.behaviour = copy.copy(estimator.behaviour)
        estimator.columns.states = replace(
            states, rows=states.rows[at], masks=masks, numbers=numbers
        )
        estimator.behaviour.columns, estimator.merged = estimator.columns, at
        return estimator, owners
