"""The features in which Q is fitted: a table, or splines and boosted trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from zoo_approx import Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy import boosting
from zoo_lab.offpolicy.behaviour import Behaviour, Overlap
from zoo_lab.offpolicy.boosting import Inputs
from zoo_lab.offpolicy.log import Choices

FEATURE_ROWS, MOST_FEATURES = 15, 150
"""The effective rows that each feature should have, and their number at most."""
MOST_ACTIONS = 12
ROUNDS = 4
RIDGE = 1e-2


@dataclass(frozen=True)
class Design:
    """Features, dense or sparse. A table's column 0 is for what the log has too little of."""

    taken: Any
    """φ(s, a) of each step."""
    chosen: Any
    """The policy's mean φ(s, ·) in each state."""
    weights: Array
    numbers: Array
    """The row of `chosen` for each state of the log."""
    stopped: Any = None
    """`chosen` with the clocks put back by a step, if any matter."""

    def logged(self) -> "Design":
        """For the logged policy, whatever that was: the state alone, with every step alike."""
        count, chosen = len(self.weights), self.chosen
        if sparse.issparse(chosen):
            chosen = sparse.eye_array(chosen.shape[0], chosen.shape[0] + 1, k=1, format="csr")
        taken = chosen[self.numbers[:count]]
        return replace(self, taken=taken, chosen=chosen, weights=np.ones(count))

    def first(self, count: int) -> "Design":
        """Without the later features."""
        stopped = None if self.stopped is None else self.stopped[:, :count]
        return replace(
            self, taken=self.taken[:, :count], chosen=self.chosen[:, :count], stopped=stopped
        )


def table(behaviour: Behaviour, choices: Choices) -> Design:
    """A cell for each state and action. Within one, logged propensities undo an unlogged cause."""
    columns, log = behaviour.columns, behaviour.log
    states, size = columns.states, len(columns.logged_actions) + 1
    known, cells = np.unique(states.numbers[log.here] * size + columns.actions + 1, False, True)
    wanted = choices.states * size + behaviour.numbers(choices.actions) + 1
    found = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    places = (choices.states, np.where(known[found] == wanted, found + 1, 0))
    chosen = sparse.csr_array((choices.probabilities, places), (len(states.rows), len(known) + 1))
    entries = (np.ones(len(cells)), cells + 1, np.arange(len(cells) + 1))
    assert behaviour.propensities is not None
    return Design(sparse.csr_array(entries), chosen, 1 / behaviour.propensities, states.numbers)


class Features:
    """Splines of the columns that matter, the action, and trees that are grown one after another.

    Each ensemble of trees fits the Bellman error that the features before it leave (Parr et al.
    2007). Least squares then carries it through the whole horizon at once, where plain fitted Q
    evaluation would grow trees for every step.
    """

    def __init__(self, behaviour: Behaviour, choices: Choices, overlap: Overlap, rows: float):
        self.behaviour, self.choices, self.weights = behaviour, choices, overlap.weights
        self.columns, self.log = columns, log = behaviour.columns, behaviour.log
        self.centres = None
        if log.dataset.spaces.actions.continuous:
            self.centres = behaviour.means if overlap.ratios is not None else choices.actions
        self.mixing = sparse.csr_array(
            (choices.probabilities, (choices.states, np.arange(len(choices.states))))
        ).astype(np.float32)
        self.inputs, self.ticks, self.relevant = self._inputs()
        self.splines = [
            # Only a line says where a clock's effect is heading.
            Spline.of(
                self.inputs.values[:, at],
                self.inputs.categorical[at],
                int(rows) * (curved or bool(self.inputs.categorical[at])),
            )
            for at, (_, curved) in self.relevant.items()
        ]
        self.most = int(np.clip(rows / FEATURE_ROWS, 2, MOST_FEATURES))
        self.lines: dict[int, str] = {}
        """The features that are a numeric column, with its name."""
        self.design = Design(*self._evaluated(self._basis), self.weights, columns.states.numbers)
        if self.ticks.any():
            self.design = replace(self.design, stopped=self._chosen(self._basis, self.ticks))
        self.sizes = [self.design.taken.shape[1]]
        """How many features there were after each round."""

    def boost(self) -> None:
        """Add trees until they no longer predict the Bellman error in the other half."""
        log, rows = self.log, np.flatnonzero(self.weights > 1e-3)
        discount = min(log.discount, 1 - 0.5 / max(log.longest, 50))
        onward = (discount * ~log.steps.terminated[rows])[:, None]
        rewards, weights = log.steps.rewards[rows], self.weights[rows]
        inputs = self._with_actions(self.inputs[rows], rows, log.steps.actions[rows])
        for _ in range(ROUNDS if len(rows) else 0):
            design = self.design
            taken = design.taken[rows].astype(np.float64)
            changes, weighted = taken - onward * design.chosen[log.there[rows]], taken.T * weights
            solution = np.linalg.lstsq(
                weighted @ changes + ridge(len(weighted)), weighted @ rewards
            )
            trees = boosting.regression(inputs, rewards - changes @ solution[0], weights)
            if trees is None:
                return
            self._add(trees)

    def _add(self, trees: Callable[[Inputs], Array]) -> None:
        def feature(inputs: Inputs, states: Array, actions: Array) -> Array:
            return trees(self._with_actions(inputs, states, actions))[:, None]

        design, (taken, chosen) = self.design, self._evaluated(feature)
        centre, scale = chosen.mean(), float(chosen.std()) or 1.0

        def joined(old: Array, new: Array) -> Array:
            return np.hstack([old, (new - centre) / scale], dtype=np.float32)

        stopped = design.stopped
        if stopped is not None:
            stopped = joined(stopped, self._chosen(feature, self.ticks))
        grown = {"taken": joined(design.taken, taken), "chosen": joined(design.chosen, chosen)}
        self.design = replace(design, stopped=stopped, **grown)
        self.sizes.append(self.sizes[-1] + 1)

    def _evaluated(self, function: Callable[..., Array]) -> tuple[Array, Array]:
        """At each step's action, and in the mean over the policy's."""
        log, chosen = self.log, self._chosen(function, None)
        if self.centres is None and len(self.choices.states) == len(chosen):
            if np.isin(self.choices.log_likelihoods, (0, -np.inf)).all():  # type: ignore[arg-type]
                return chosen[: len(log.here)], chosen  # Steps with another action have no weight.
        return function(self.inputs[log.here], log.here, log.steps.actions), chosen

    def _chosen(self, function: Callable[..., Array], ticks: Array | None) -> Array:
        inputs, choices = self.inputs, self.choices
        if ticks is not None:
            inputs = replace(inputs, values=inputs.values - ticks)
        if len(choices.states) == len(inputs.values):
            return function(inputs, choices.states, choices.actions)
        values = function(inputs[choices.states], choices.states, choices.actions)
        return np.asarray(self.mixing @ values)

    def _inputs(self) -> tuple[Inputs, Array, dict[int, tuple[str, bool]]]:
        """The trees' columns; what a step adds to each clock; and those that get a spline."""
        columns, log = self.columns, self.log
        inputs, width = columns.inputs, columns.rows.shape[1]
        going = np.flatnonzero(~log.steps.terminated)[:: 1 + len(log.here) // 10_000]
        ticks = np.zeros(len(inputs.categorical), np.float32)
        if log.beyond and len(going):
            changes = inputs.values[log.there[going], :width] - inputs.values[going, :width]
            mean = changes.mean(axis=0)
            steady = (np.ptp(changes, axis=0) < 0.25 * abs(mean)) & ~inputs.categorical[:width]
            ticks[:width] = mean * steady
        kept, named = columns.screen.kept, columns.screen.dataset.column_name
        idle = [at for at in np.flatnonzero(ticks) if at not in kept]
        if idle:
            inputs = replace(inputs, values=inputs.values.copy())
            inputs.values[:, idle], ticks[idle] = 0, 0
        relevant = {at: (named(at), not ticks[at]) for at in kept}
        relevant |= {at: ("", True) for at in range(width, len(ticks))}
        for each in columns.histories:
            inputs = inputs.beside(each.values, False)
            added = range(len(ticks), len(inputs.categorical))
            relevant |= {at: (each.name, False) for at in added}
            ticks = np.append(ticks, np.full(len(added), each.is_clock and log.beyond > 0))
        return inputs, ticks, relevant

    def _with_actions(self, inputs: Inputs, states: Array, actions: Array) -> Inputs:
        if self.centres is not None:
            return inputs.beside(np.hstack([actions, actions - self.centres[states]]), False)
        labels = boosting.common_labels(self.columns.actions)
        return inputs.beside(labels[self.behaviour.numbers(actions)], True)

    def _basis(self, inputs: Inputs, states: Array, actions: Array) -> Array:
        """In the order of their use, since a small log gets only the first."""
        blocks = [
            s(inputs.values[:, at]) for s, at in zip(self.splines, self.relevant, strict=True)
        ]
        ones = np.ones((len(states), 1), np.float32)
        splined = list(zip(self.splines, blocks, strict=True))
        lines = np.hstack([ones, *(b if s.knots is None else b[:, :1] for s, b in splined)])
        hinges = [block[:, 1:] for spline, block in splined if spline.knots is not None]
        if self.centres is None:
            ranks = boosting.common_labels(self.columns.actions)
            used = np.unique(ranks[self.columns.actions[self.weights > 0]])[1:MOST_ACTIONS]
            moves, more = ranks[self.behaviour.numbers(actions)][:, None] == used, []
        else:
            moves = (actions - self.centres[states]) / self.behaviour.deviations
            shift = self.centres[states] - self.centres.mean(axis=0)
            shift = shift / np.where(np.ptp(self.centres, axis=0) > 0, self.centres.std(axis=0), 1)
            more = [moves**2, shift, shift**2, moves * shift]
        parts = [ones, moves, *more[:1], lines[:, 1:], *more[1:], *hinges]
        if self.log.clocked:  # What lies ahead shrinks with the steps that are left.
            left = self.log.longest - 1 - self.log.at_states(self.log.times, self.log.times + 1)
            totals = np.cumsum(self.log.discount ** np.arange(self.log.longest))
            ahead = ((totals[left[states].clip(min=0)] - 1) / totals[-1])[:, None]
            parts[1:1] = [ahead]
            parts += [lines[:, 1:] * ahead, moves * ahead, lines * (ahead == 0)]
        at = 1 + self.log.clocked + moves.shape[1] * (1 + bool(more))
        for (spline, block), (name, _) in zip(splined, self.relevant.values(), strict=True):
            if name and spline.knots is not None and at < self.most:
                self.lines[at] = name
            at += block.shape[1] if spline.knots is None else 1
        for move in moves.T:
            if sum(part.shape[1] for part in parts) < self.most:
                parts.append(lines[:, 1:] * move[:, None])
        return np.hstack(parts, dtype=np.float32)[:, : self.most]


def ridge(size: int) -> Array:
    """A trace of shrinkage for all but the intercept, since features may repeat."""
    return np.diag(np.where(np.arange(size) > 0, RIDGE, 1e-12))
