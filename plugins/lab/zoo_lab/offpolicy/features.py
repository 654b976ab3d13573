"""Features for Q where states are many: splines of the columns that matter, then boosted trees.

Each ensemble of trees fits the Bellman error that the features before it leave (Parr et al. 2007).
Least squares then carries it through the whole horizon at once, where plain fitted Q evaluation
would grow trees for every step.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from zoo_approx import Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy import boosting
from zoo_lab.offpolicy.behaviour import Behaviour, Overlap
from zoo_lab.offpolicy.boosting import Inputs
from zoo_lab.offpolicy.designs import Design, ridge
from zoo_lab.offpolicy.log import Choices, pieces

FEATURE_ROWS, MOST_FEATURES = 15, 150
"""The effective rows that each feature should have, and their number at most."""
MOST_ACTIONS, MOST_CROSSED = 12, 5
SHOWN_ROWS, SHOWN_SHARE = 100, 0.02
"""A feature must rest on this many rows, or else on this share of them."""
ROUNDS = 4
STATES = 8192
"""Features are made for so many at a time."""
VISITS = (0.1, 10.0)
"""The range of a state's weight for how often the policy comes there, against the logged one."""
Feature = Callable[[Inputs, Array, Array], Array]
"""From the inputs of some states, their positions and an action in each, to columns."""
Blocks = tuple[Array, Array, Any]
"""At each step's action; over the policy's; and that with the clocks put back, or None."""


class Features:
    """For one policy, with as many as that many effective `rows` can fit.

    With `onward`, they are for the steps beyond the records. A clock then gets only a line, since
    nothing else says where its effect is heading.
    """

    def __init__(
        self, behaviour: Behaviour, choices: Choices, overlap: Overlap, rows: int, onward: bool
    ) -> None:
        self.behaviour, self.choices, self.overlap = behaviour, choices, overlap
        self.columns, self.log = columns, log = behaviour.columns, behaviour.log
        self.centres = None
        """Real actions enter by their offset from these."""
        if log.dataset.spaces.actions.continuous:
            self.centres = behaviour.means if overlap.ratios is not None else choices.actions
        self.ranks = boosting.common_labels(columns.actions)
        self.inputs, self.ticks, names = columns.with_history()
        self.has_clocks = bool(self.ticks.any())
        self.ticks *= onward
        values, categorical = self.inputs.values, self.inputs.categorical
        self.splines = {
            at: Spline.of(values[:, at], categorical[at], 0 if self.ticks[at] else rows)
            for at in sorted(names, key=lambda at: categorical[at])
        }
        self.most = int(np.clip(rows / FEATURE_ROWS, 2, MOST_FEATURES))
        self.lines = [names[at] for at in self.splines if not categorical[at]][: self.most - 1]
        """The names of the numeric columns that are the features after the intercept."""
        self.plain = 0
        """How many features are a column or an action by itself."""
        self.moves = np.unique(self.ranks[columns.actions[overlap.weights > 0]])[1:MOST_ACTIONS]
        """The discrete actions that get an indicator."""
        self.times = log.at_states(log.times, log.times + 1)
        blocks = self._evaluated(self._basis)
        kept = _well_shown(blocks[0], np.flatnonzero(overlap.weights > 1e-3))
        kept[: self.plain] = True
        taken, chosen, stopped = (
            blocks
            if kept.all()
            else self._changed(blocks, lambda block, _: block.compress(kept, axis=1))
        )
        self.design = Design(taken, chosen, stopped, overlap.weights, columns.states.numbers)
        self.coarser: Design | None = None
        """Before the last trees."""

    def boost(self) -> None:
        """Add trees until they no longer predict the Bellman error in the other half."""
        log, rows = self.log, np.flatnonzero(self.overlap.weights > 1e-3)
        if len(rows) == 0:
            return
        relevant = [*self.splines, *range(len(self.ticks), len(self.ticks) + self._action_width)]
        inputs = self._with_actions(self.inputs[rows], rows, log.steps.actions[rows])
        # Idle columns distract trees, and are tried once the others have no more to give.
        everything = list(range(len(inputs.categorical)))
        views = [relevant, everything] if len(relevant) < len(everything) else [relevant]
        for _ in range(ROUNDS):
            errors = self._follow_the_policy(rows)
            weights = self.design.weights[rows]
            fits = ((v, boosting.regression(inputs.only(v), errors, weights)) for v in views)
            view, trees = next(((v, trees) for v, trees in fits if trees), (None, None))
            if trees is None or view is None:
                return
            self._add(lambda *at, f=trees, v=view: f(self._with_actions(*at).only(v))[:, None])

    def _follow_the_policy(self, rows: Array) -> Array:
        """Weight the steps to where the policy goes, and give their Bellman errors."""
        log, design = self.log, self.design
        discount = min(log.discount, 1 - 0.5 / max(log.longest, 50))
        rewards, onward = log.steps.rewards[rows], discount * ~log.steps.terminated[rows, None]
        weights, size = design.weights[rows], design.taken.shape[1]

        def changes() -> Iterator[tuple[slice, Array, Array]]:
            for at in pieces(len(rows), size):
                taken = design.taken.take(rows[at], 0).astype(np.float64)
                yield at, taken, taken - onward[at] * design.chosen.take(log.there[rows[at]], 0)

        system, gram, target = ridge(size), np.zeros((size, size)), np.zeros(size)
        for at, taken, change in changes():
            weighted = taken.T * weights[at]
            system, gram = system + weighted @ change, gram + weighted @ taken
            target += weighted @ rewards[at]
        inverse = np.linalg.pinv(system, 1e-14)
        if not log.steps.terminated.all():
            self._weight_states(gram @ (inverse.T @ design.chosen[log.dataset.starts].mean(axis=0)))
        solution = inverse @ target
        return np.asarray(rewards - np.concatenate([each @ solution for _, _, each in changes()]))

    def _weight_states(self, visits: Array) -> None:
        """By how often the policy comes there, given the sum of the features that it meets."""
        states = self.design.chosen[: len(self.log.here)]
        parts = [states[at] for at in pieces(*states.shape)]
        wide = (part.astype(np.float64) for part in parts)
        slopes = np.linalg.solve(sum(part.T @ part for part in wide) + ridge(len(visits)), visits)
        shares = np.concatenate([part @ slopes for part in parts])
        if shares.mean() > 0:
            weights = self.overlap.weights * (shares / shares.mean()).clip(*VISITS)
            self.design = replace(self.design, weights=weights)

    def _add(self, feature: Feature) -> None:
        old, new = self.design, self._evaluated(feature)
        centre, scale = new[1].mean(), float(new[1].std()) or 1.0
        taken, chosen, stopped = self._changed(
            (old.taken, old.chosen, old.stopped),
            lambda block, at: np.hstack([block, (new[at] - centre) / scale], dtype=np.float32),
        )
        self.coarser, self.design = old, replace(old, taken=taken, chosen=chosen, stopped=stopped)

    def _changed(self, blocks: Blocks, change: Callable[[Array, int], Array]) -> Blocks:
        """Each block, given with its position. One that is a part of the next stays so."""
        taken, chosen, stopped = blocks
        chosen, stopped = change(chosen, 1), None if stopped is None else change(stopped, 2)
        return chosen[: len(taken)] if self._certain else change(taken, 0), chosen, stopped

    @cached_property
    def _certain(self) -> bool:
        """Whether the policy has one discrete action in each state. Others have no weight."""
        choices = self.choices
        if len(choices.states) != len(self.inputs.values) or self.centres is not None:
            return False
        likelihoods = choices.log_likelihoods
        return likelihoods is not None and bool(np.isin(likelihoods, (0, -np.inf)).all())

    def _evaluated(self, feature: Feature) -> Blocks:
        log, inputs = self.log, self.inputs
        chosen, stopped = self._mean(feature, inputs, self.choices), None
        if self.ticks.any():
            earlier = replace(inputs, values=inputs.values - self.ticks)
            stopped = self._mean(feature, earlier, self.choices)
        if self._certain:
            return chosen[: len(log.here)], chosen, stopped
        logged = Choices(log.here, log.steps.actions, np.ones(len(log.here)), None)
        return self._mean(feature, inputs, logged), chosen, stopped

    def _mean(self, feature: Feature, inputs: Inputs, choices: Choices) -> Array:
        """Over the choices in each state."""
        count, means = int(choices.states[-1]) + 1, None
        for start in range(0, count, STATES):
            at = slice(*choices.states.searchsorted([start, start + STATES]))
            states = choices.states[at]
            found = feature(inputs[states], states, choices.actions[at])
            if len(choices.states) > count:
                places = (states - start, np.arange(len(states)))
                shares = choices.probabilities[at].astype(np.float32)
                found = sparse.csr_array((shares, places)) @ found
            means = np.empty((count, found.shape[1]), found.dtype) if means is None else means
            means[start : start + STATES] = found
        assert means is not None
        return means

    @cached_property
    def _standard_centres(self) -> Array:
        assert self.centres is not None
        spread = np.where(np.ptp(self.centres, axis=0) > 0, self.centres.std(axis=0), np.inf)
        return np.asarray((self.centres - self.centres.mean(axis=0)) / spread)

    @property
    def _action_width(self) -> int:
        return 1 if self.centres is None else 2 * self.centres.shape[1]

    def _with_actions(self, inputs: Inputs, states: Array, actions: Array) -> Inputs:
        if self.centres is None:
            return inputs.beside(self.ranks[self.behaviour.numbers(actions)], True)
        return inputs.beside(np.hstack([actions, actions - self.centres[states]]), False)

    def _basis(self, inputs: Inputs, states: Array, actions: Array) -> Array:
        """In the order of their use, since a small log gets only the first."""
        ones = np.ones((len(states), 1), np.float32)
        blocks = [(each, each(inputs.values[:, at])) for at, each in self.splines.items()]
        lines = np.hstack([ones, *(b if each.knots is None else b[:, :1] for each, b in blocks)])
        if self.centres is None:
            moves = self.ranks[self.behaviour.numbers(actions)][:, None] == self.moves
            parts = [lines, moves]
        else:
            moves = (actions - self.centres[states]) / self.behaviour.deviations
            centres = self._standard_centres[states]
            parts = [lines, moves, moves**2, centres, centres**2, moves * centres]
        self.plain = sum(part.shape[1] for part in parts)
        if self.log.clocked:  # What lies ahead shrinks with the steps that are left.
            left = self.log.longest - 1 - self.times[states]
            totals = np.cumsum(self.log.discount ** np.arange(self.log.longest))
            ahead = ((totals[left.clip(min=0)] - 1) / totals[-1])[:, None]
            parts += [lines * ahead, moves * ahead, lines * (ahead == 0)]
        parts += [block[:, 1:] for each, block in blocks if each.knots is not None]
        numbers = [
            position
            for position, (at, each) in enumerate(self.splines.items(), 1)
            if each.knots is not None and not self.ticks[at]
        ]
        pairs = itertools.combinations_with_replacement(numbers[:MOST_CROSSED], 2)
        products = (lines[:, [a]] * lines[:, [b]] for a, b in pairs)
        for part in itertools.chain(products, (lines[:, 1:] * move[:, None] for move in moves.T)):
            if sum(each.shape[1] for each in parts) >= self.most:
                break
            parts.append(part)
        return np.hstack(parts, dtype=np.float32)[:, : self.most]


def _well_shown(features: Array, rows: Array) -> Array:
    """A feature that a handful of rows decide can feed back on itself, and the values diverge."""
    if len(rows) == 0:
        return np.ones(features.shape[1], bool)
    usual = np.median(features[rows[:: 1 + len(rows) // 2000]], axis=0)
    second, fourth = np.zeros((2, len(usual)))
    for at in pieces(len(rows), len(usual)):
        squares = np.square(features.take(rows[at], 0) - usual, dtype=np.float64)
        second += np.ones(len(squares)) @ squares
        fourth += np.einsum("ij,ij->j", squares, squares)
    shown = second**2 / fourth.clip(min=1e-300)
    return np.asarray(shown > min(SHOWN_ROWS, SHOWN_SHARE * len(rows)))
