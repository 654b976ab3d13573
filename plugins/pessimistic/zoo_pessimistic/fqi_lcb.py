"""Fitted Q-iteration (Ernst, Geurts and Wehenkel 2005) with lower confidence bounds."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import pydantic

from zoo_approx import (
    FeatureSettings,
    OnColumns,
    RegressorSettings,
    evenly_censored,
    features_setting,
    regressor_setting,
    relevant_columns,
    step_weights,
    with_columns,
)
from zoo_core import Critic, Dataset, DatasetSource, Learner, Policy, Range, setting
from zoo_core.arrays import Rng, masked
from zoo_core.critic import QCritic
from zoo_core.functions import Function, Table
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_pessimistic.aggregation import LoggedStates
from zoo_pessimistic.crossfit import CrossFit
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.ranges import ValueRange
from zoo_pessimistic.support import Penalised, local_counts

LEAST_FITS, TOLERANCE = 8, 0.1
"""After so many fits, values have settled once they move by this share of the targets' noise."""
SLOWING, SLOWEST = 0.8, 0.2
"""Each fit that moves them as much as the last shortens the steps, until they are this short."""


class FQILCBSettings(EdgeSettings):
    """What is fitted, to which columns, and the penalty."""

    regressor: RegressorSettings = regressor_setting("boosted-trees")
    features: FeatureSettings = features_setting()
    penalty: float = setting(
        1.0,
        "The multiple of the error bound that each backup loses; 0 has no pessimism",
        ge=0,
        search=Range(0.1, 4.0, log=True),
    )
    screen: bool = setting(
        True, "Fit values only to the columns that predict an outcome, unless features are given"
    )

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.regressor.joint or self.features.joint:
            raise ValueError("fqi-lcb already shares a fit between actions, so leave out joint")
        return self


class FQILCB(Learner[FQILCBSettings, DatasetSource]):
    """Q <- a lower bound on the regression of r + γ max Q(s'). An iteration is one fit."""

    settings_class = FQILCBSettings
    remembers = ("q", "values", "change", "step_size")

    def __init__(self, settings: FQILCBSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        log = _with_data(source, evenly_censored(source.data))
        self.steps, self.range = log.data.transitions, ValueRange.of_source(log)
        self.edges = Edges(log, wanted=settings.penalty > 0 and not settings.extrapolate)
        self.counts, deciding = local_counts(log.data, rng)
        self.columns = self._columns(log, deciding + [edge.column for edge in self.edges.found])
        self.states = states = LoggedStates(log.data, self.columns, rng)
        self.masks = self.edges.masks(states.rows, states.masks)
        self.state_counts = self.counts(states.rows)

        data = with_columns(log.data, self.columns)
        self.encoder, weights = data.spaces.observations, step_weights(_with_data(source, data))
        regressor = settings.regressor.build(self.encoder, settings.features, rng)
        rows = states.inputs.astype(self.encoder.dtype)
        shares = masked(self.state_counts, states.masks).clip(min=1e-9)
        shares /= shares.sum(axis=1, keepdims=True)
        self.fit = CrossFit(regressor, data, rows, states.here, shares, weights, rng)
        self.seed = int(rng.integers(2**63))
        """Every fit draws the same random numbers, so that the values can settle."""
        self.q: Penalised | None = None
        self.values = np.full(len(rows), self.range.scale.centre)
        self.change, self.step_size = math.inf, 1.0

    def step(self) -> Metrics:
        """Regress, take off the penalty, and move the states' values on to where that leads."""
        steps, states, clip = self.steps, self.states, self.range.clip
        penalty, unit = self.settings.penalty, self.range.scale.unit
        discounts, rng = self.range.discount * ~steps.terminated, np.random.default_rng(self.seed)

        estimate = self.fit(steps.rewards + discounts * self.values[states.there], rng)
        fitted = OnColumns(estimate.q, self.columns, self.encoder)
        self.q = Penalised(fitted, self.counts, penalty * estimate.noise, 3 * penalty * unit)
        bounds = masked(clip(estimate.values - self.q.penalties(self.state_counts)), self.masks)
        changes = clip(states.look_ahead(bounds, self.values, discounts, rng)) - self.values

        change = float(changes[states.there].std())
        self.step_size *= SLOWING if change > 0.95 * self.change else 1
        self.values, self.change = self.values + self.step_size * changes, change
        settled = change <= TOLERANCE * max(estimate.noise, unit / 10)
        done = settled and self.source.iterations + 1 >= LEAST_FITS
        self.converged = bool(done or self.step_size < SLOWEST or not discounts.any())
        if self.step_size < SLOWEST and change > max(estimate.noise, unit):
            self.remark = "The values kept moving. A larger penalty or another regressor may help."
        return {"residual": change, "noise": estimate.noise, "trust": estimate.trust}

    def _columns(self, log: DatasetSource, deciding: list[int]) -> list[int]:
        """Those that predict an outcome, or all if none does. Those `deciding` the action stay.

        The action can stand in for such a column in the screen, and would then get its credit.
        """
        every = list(range(log.spaces.observations.width))
        wanted = self.settings.screen and self.settings.features == FeatureSettings()
        kept = relevant_columns(log.data) if wanted and len(every) > 1 else []
        kept = list(dict.fromkeys(kept + deciding)) if kept else every
        if len(kept) < len(every):
            names = ", ".join(map(log.data.column_name, kept))
            log.notes.append(f"Values are fitted to {len(kept)} of {len(every)} columns: {names}.")
        return sorted(kept)

    def _stored(self, q: Penalised) -> Function:
        """A table loads with the core alone, and holds no counts."""
        encoder = self.source.spaces.observations
        return Table(encoder, q(encoder.rows())) if isinstance(self.counts, Table) else q

    @property
    def policy(self) -> Policy:
        """Greedy for the bounds, which have no floor here, so that they never tie at it."""
        if self.q is None:
            return UniformPolicy(self.source.spaces)
        return GreedyPolicy(self.source.spaces, self.edges.around(self._stored(self.q)))

    @property
    def critic(self) -> Critic | None:
        """The lower bounds."""
        if self.q is None:
            return None
        floored = replace(self.q, floor=self.range.stored_floor(self.source.data))
        return QCritic(self._stored(floored), self.policy if self.edges else None)


def _with_data(source: DatasetSource, data: Dataset) -> DatasetSource:
    """Its notes still reach the run's summary."""
    other = DatasetSource(data, None, source.discount, source.budget)
    other.notes = source.notes
    return other
