"""Pessimistic value iteration with linear features (Jin, Yang and Wang 2021)."""

import functools
import math
from dataclasses import replace

import numpy as np

from zoo_approx import (
    Clock,
    EveryAction,
    FeatureSettings,
    Joint,
    PairFeatures,
    Probe,
    Staged,
    Tabular,
    every_pair,
    features_setting,
    pair_rows,
    step_weights,
)
from zoo_core import Critic, DatasetSource, Learner, Policy, Range, Transitions, setting
from zoo_core.arrays import Array, Rng, masked
from zoo_core.critic import QCritic
from zoo_core.functions import Function, Table
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.ellipsoids import LowerBound, Regressions, check_size, widths
from zoo_pessimistic.ranges import ValueRange
from zoo_pessimistic.stages import find_clock

BACKUPS = 10
"""In an iteration of the discounted form."""
HORIZONS = 7
"""After this many effective horizons, less than a thousandth of the first guess is left."""
TOLERANCE, UNSETTLED = 1e-6, 0.05
"""Changes in a backup, as shares of the rewards' unit."""
SLOW, ALIKE = 1000, 0.01
"""After so many backups, a change is shared if it varies by this part of its mean."""


class PEVISettings(EdgeSettings):
    """The features, the penalty and the horizon."""

    features: FeatureSettings = features_setting()
    penalty: float = setting(
        0.5,
        "The multiple of the error bound that each backup loses; 0 has no pessimism",
        ge=0,
        search=Range(0.1, 10.0, log=True),
    )
    ridge: float = setting(
        1e-6,
        "λ, as a share of one typical row in every direction",
        ge=1e-9,
        search=Range(1e-7, 0.1, log=True),
    )
    horizon: int | None = setting(
        None, "Plan over this many steps, by backward induction; by default for ever", ge=1
    )
    clock: int | str | None = setting(
        None, "The observation's column that counts the steps; each step then has its own fit"
    )


def penalty_size(noise: float, spread: float, ridge: float) -> float:
    """β = σ + √λ ‖w‖: the regression's standard error, and the bias of its ridge.

    With the targets' spread for ‖w‖, a pair unlike any in the log loses at least that spread.
    """
    return noise + math.sqrt(ridge) * spread


class Backup:
    """Fits Q to targets on fixed transitions. All that needs no targets is done once."""

    def __init__(
        self,
        pairs: PairFeatures,
        steps: Transitions,
        weights: Array | None,
        settings: PEVISettings,
        unit: float,
    ) -> None:
        self.features, self.steps, self.settings, self.unit = pairs.features, steps, settings, unit
        self.n_actions, self.joint = pairs.n_actions, isinstance(pairs, Joint)
        rows, groups, count = steps.observations, steps.actions, pairs.n_actions
        if self.joint:
            rows, groups, count = pair_rows(rows, groups), np.zeros_like(groups), 1
        self.regressions = Regressions(self.features, rows, groups, count, settings.ridge, weights)

    def __call__(self, targets: Array) -> LowerBound:
        """Q = φ w - β width(φ), with w from a ridge regression about the targets' mean."""
        mean = float(targets.mean())
        weights, noise = self.regressions.fit(targets - mean)
        spread = max(float(np.ptp(targets)), self.unit)
        beta = self.settings.penalty * penalty_size(noise, spread, self.settings.ridge)
        return LowerBound(self.features, weights, mean, self.regressions.inverses, beta)

    def at_successors(self, q: LowerBound) -> Array:
        """What `q` gives for every action in the next states, from features that are kept."""
        probe, distances, positions = self._successors
        bounds = probe(self.features.linear(q.weights)) + q.bias - q.beta * distances
        return np.asarray(bounds.reshape(-1, self.n_actions)[positions])

    @functools.cached_property
    def _successors(self) -> tuple[Probe, Array, Array]:
        rows, positions = np.unique(self.steps.next_observations, axis=0, return_inverse=True)
        rows = every_pair(rows, self.n_actions) if self.joint else rows
        distances = widths(self.features, self.regressions.inverses, rows)
        return Probe(rows), distances, positions.ravel()


class PEVI(Learner[PEVISettings, DatasetSource]):
    """Q <- a lower bound on the regression of r + γ max Q(s')."""

    settings_class = PEVISettings
    remembers = ("bounds", "next_values", "backups")

    def __init__(self, settings: PEVISettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        steps, spaces, gamma = source.data.transitions, source.spaces, source.discount
        self.pairs = settings.features.build_pairs(spaces, rng).fitted(steps.observations)
        self.clock, horizon = None, settings.horizon
        if settings.clock is not None:
            self.clock = find_clock(settings.clock, spaces.observations, steps, horizon)
            horizon = self.clock.length
        copies = 1 if settings.features.joint else self.pairs.n_actions
        check_size(self.pairs.features, copies * (self.clock.length if self.clock else 1))
        if horizon is None:
            self.range = ValueRange.of_source(source)
        else:
            self.range = ValueRange.of(source.data, gamma).within(steps, gamma, horizon)
        self.scale, self.endless = self.range.scale, horizon is None
        self.floor = self.range.stored_floor(source.data)
        self.limit = horizon or math.ceil(HORIZONS * self.range.horizon)
        self.backups, self.weights = 0, step_weights(source)
        bold = settings.extrapolate or not settings.penalty
        self.edges = Edges(source, wanted=not (bold or self.clock))
        self.steps = self.edges.restrict(steps)
        self.bounds: list[LowerBound] = []
        """The latest; with a clock, one for each stage from the latest fitted to the last."""
        self.next_values = np.full(len(steps), self.scale.centre if self.endless else 0.0)

    def step(self) -> Metrics:
        """One more stage if there is a clock, and otherwise several backups on the whole log."""
        metrics = self._sweep() if self.clock is None else self._stage(self.clock)
        self.converged |= self.backups == self.limit
        if not self.endless:
            unfinished = f"Only the last {self.backups} of {self.limit} steps are planned so far."
            self.remark = None if self.converged else unfinished
        return metrics | {"beta": self.bounds[0].beta}

    def _sweep(self) -> dict[str, float]:
        backup, steps = self._backup, self.steps
        for _ in range(min(BACKUPS, self.limit - self.backups)):
            self.bounds = [backup(self._targets(steps, self.next_values))]
            values = self._best(backup.at_successors(self.bounds[0]), steps)
            changes = values - self.next_values
            residual = float(np.sqrt(np.mean(changes**2)))
            self.next_values, self.backups = values, self.backups + 1
        if self.endless and self.backups >= SLOW and not steps.terminated.any():
            self._extrapolate(changes)
        self.converged = self.endless and residual <= TOLERANCE * self.scale.unit
        if self.endless and self.backups == self.limit and residual > UNSETTLED * self.scale.unit:
            self.remark = "The values kept moving. A larger penalty or other features may help."
        return {"residual": residual}

    def _extrapolate(self, changes: Array) -> None:
        """A change that all states share only shrinks by γ, so add its whole series (Porteus)."""
        shared, discount = changes.mean(), self.range.discount
        if changes.std() < ALIKE * abs(shared):
            self.next_values = self.range.clip(
                self.next_values + shared * discount / (1 - discount)
            )

    def _stage(self, clock: Clock) -> dict[str, float]:
        log = self.steps
        stage = clock(log.observations) == clock.length - 1 - self.backups
        steps, weights = log[stage], None if self.weights is None else self.weights[stage]
        values = np.zeros(len(steps))
        if self.bounds:
            values = self._best(self._function(self.bounds[0])(steps.next_observations), steps)
        backup = Backup(self.pairs, steps, weights, self.settings, self.scale.unit)
        self.bounds = [backup(self._targets(steps, values)), *self.bounds]
        self.backups += 1
        return {}

    @functools.cached_property
    def _backup(self) -> Backup:
        return Backup(self.pairs, self.steps, self.weights, self.settings, self.scale.unit)

    def _targets(self, steps: Transitions, next_values: Array) -> Array:
        return np.asarray(steps.rewards + self.range.discount * ~steps.terminated * next_values)

    def _best(self, q: Array, steps: Transitions) -> Array:
        # Column by column, since NumPy is slow along a short axis.
        return self.range.clip(functools.reduce(np.maximum, masked(q, steps.next_masks).T))

    def _function(self, bound: LowerBound) -> Function:
        encoder = self.source.spaces.observations
        q = EveryAction(bound, self.pairs.n_actions) if self.settings.features.joint else bound
        # A table loads with the core alone.
        return Table(encoder, q(encoder.rows())) if isinstance(bound.features, Tabular) else q

    def _q(self, floor: float | None) -> Function:
        stages = [self._function(replace(bound, floor=floor)) for bound in self.bounds]
        if not stages:
            return self.pairs.linear(np.zeros(self.pairs.size))
        return Staged(self.clock, stages) if self.clock else stages[0]

    @property
    def policy(self) -> Policy:
        """Greedy for the bounds, which have no floor here, so that they never tie at it."""
        return GreedyPolicy(self.source.spaces, self.edges.around(self._q(None)))

    @property
    def critic(self) -> Critic:
        """The lower bounds."""
        return QCritic(self._q(self.floor), self.policy if self.edges else None)
