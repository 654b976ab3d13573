"""Features for Q where states are many: splines of the columns that matter, then boosted trees.

Each ensemble of trees fits the Bellman error that the features before it leave (Parr et al. 2007).
Least squares then carries it through the whole horizon at once, where plain fitted Q evaluation
would grow trees for every step.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from zoo_approx import Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy import boosting
from zoo_lab.offpolicy.behaviour import Behaviour, Overlap
from zoo_lab.offpolicy.boosting import Inputs
from zoo_lab.offpolicy.designs import Design, ridge
from zoo_lab.offpolicy.log import Choices

FEATURE_ROWS, MOST_FEATURES = 15, 150
"""The effective rows that each feature should have, and their number at most."""
MOST_ACTIONS, MOST_CROSSED = 12, 5
SHOWN_ROWS, SHOWN_SHARE = 100, 0.02
"""A feature must rest on this many rows, or else on this share of them."""
ROUNDS = 4
VISITS = (0.1, 10.0)
"""The range of a state's weight for how often the policy comes there, against the logged one."""
Feature = Callable[[Inputs, Array, Array], Array]
"""From the inputs of some states, their positions and an action in each, to columns."""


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
        blocks = self._evaluated(self._basis)
        kept = _well_shown(blocks[0][overlap.weights > 1e-3]) | (
            np.arange(blocks[0].shape[1]) < self.plain
        )
        taken, chosen, stopped = (None if each is None else each[:, kept] for each in blocks)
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
        taken, rewards = design.taken[rows].astype(np.float64), log.steps.rewards[rows]
        onward = discount * ~log.steps.terminated[rows, None]
        changes = taken - onward * design.chosen[log.there[rows]]
        weighted, shrinkage = taken.T * design.weights[rows], ridge(taken.shape[1])
        inverse = np.linalg.pinv(weighted @ changes + shrinkage, 1e-14)
        if not log.steps.terminated.all():
            starts = design.chosen[log.dataset.starts].mean(axis=0)
            visits = (weighted @ taken) @ (inverse.T @ starts)
            states = design.chosen[: len(log.here)].astype(np.float64)
            shares = states @ np.linalg.solve(states.T @ states + shrinkage, visits)
            if shares.mean() > 0:
                weights = self.overlap.weights * (shares / shares.mean()).clip(*VISITS)
                self.design = replace(design, weights=weights)
        return np.asarray(rewards - changes @ (inverse @ (weighted @ rewards)))

    def _add(self, feature: Feature) -> None:
        old, new = self.design, self._evaluated(feature)
        centre, scale = new[1].mean(), float(new[1].std()) or 1.0
        taken, chosen, stopped = (
            None if block is None else np.hstack([block, (more - centre) / scale], dtype=np.float32)
            for block, more in zip((old.taken, old.chosen, old.stopped), new, strict=True)
        )
        self.coarser, self.design = old, replace(old, taken=taken, chosen=chosen, stopped=stopped)

    def _evaluated(self, feature: Feature) -> tuple[Array, Array, Array | None]:
        """At each step's action; over the policy's; and over the policy's with clocks put back."""
        log, inputs, likelihoods = self.log, self.inputs, self.choices.log_likelihoods
        chosen, stopped = self._chosen(feature, inputs), None
        if self.ticks.any():
            stopped = self._chosen(feature, replace(inputs, values=inputs.values - self.ticks))
        certain = len(self.choices.states) == len(chosen) and self.centres is None
        if certain and likelihoods is not None and np.isin(likelihoods, (0, -np.inf)).all():
            return chosen[: len(log.here)], chosen, stopped  # Other actions have no weight.
        return feature(inputs[log.here], log.here, log.steps.actions), chosen, stopped

    def _chosen(self, feature: Feature, inputs: Inputs) -> Array:
        choices = self.choices
        if len(choices.states) == len(inputs.values):
            return feature(inputs, choices.states, choices.actions)
        places = (choices.states, np.arange(len(choices.states)))
        mixing = sparse.csr_array((choices.probabilities.astype(np.float32), places))
        return np.asarray(mixing @ feature(inputs[choices.states], choices.states, choices.actions))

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
            used = np.unique(self.ranks[self.columns.actions[self.overlap.weights > 0]])
            moves = self.ranks[self.behaviour.numbers(actions)][:, None] == used[1:MOST_ACTIONS]
            parts = [lines, moves]
        else:
            moves = (actions - self.centres[states]) / self.behaviour.deviations
            spread = np.where(np.ptp(self.centres, axis=0) > 0, self.centres.std(axis=0), np.inf)
            centres = (self.centres[states] - self.centres.mean(axis=0)) / spread
            parts = [lines, moves, moves**2, centres, centres**2, moves * centres]
        self.plain = sum(part.shape[1] for part in parts)
        if self.log.clocked:  # What lies ahead shrinks with the steps that are left.
            left = self.log.longest - 1 - self.log.at_states(self.log.times, self.log.times + 1)
            totals = np.cumsum(self.log.discount ** np.arange(self.log.longest))
            ahead = ((totals[left[states].clip(min=0)] - 1) / totals[-1])[:, None]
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
            if sum(each.shape[1] for each in parts) < self.most:
                parts.append(part)
        return np.hstack(parts, dtype=np.float32)[:, : self.most]


def _well_shown(features: Array) -> Array:
    """A feature that a handful of rows decide can feed back on itself, and the values diverge."""
    if len(features) == 0:
        return np.ones(features.shape[1], bool)
    usual = np.median(features[:: 1 + len(features) // 2000], axis=0)
    rows = np.zeros(len(usual))
    for at, column in enumerate(features.T):
        squares = np.square(column - usual[at], dtype=np.float64)
        rows[at] = squares.sum() ** 2 / max(squares @ squares, 1e-300)
    return rows > min(SHOWN_ROWS, SHOWN_SHARE * len(features))
