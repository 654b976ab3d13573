"""What the models know of each state: its cell of a table, or its columns and history."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from gymnasium.spaces import Box

from zoo_approx import Outcome, Screen
from zoo_core import Dataset
from zoo_core.arrays import Array
from zoo_core.spaces import Spaces
from zoo_lab.offpolicy import boosting, history
from zoo_lab.offpolicy.boosting import Inputs
from zoo_lab.offpolicy.labels import MANY, label_means
from zoo_lab.offpolicy.log import Log, States, distinct
from zoo_lab.offpolicy.score_tests import Groups, ScoreTest

EXACT_STEPS = 5
"""The steps that each cell of a table should have."""
MOST_LEVELS = 200
"""Real-valued observations with no more distinct values than this may get a table."""
MOST_INDICATED = 25
"""So many states of a table can each have a feature, beside a history."""
MOST_NOISE = 0.1
"""The share of an outcome's variance that trees may leave, with no chance in it."""
LASTING, LEAST_MOVED = 0.5, 1e-3
"""A column's correlation with its next value, and the share of its variance due to actions."""
MOST_SIGNALS, MOST_MOVED = 5, 8
PICTURE_COLUMNS = 64


class Columns:
    """The same for every policy. `halves` divides the episodes for cross-fitting."""

    def __init__(self, log: Log, halves: Array) -> None:
        self.log, self.states = log, States.of(log)
        encoder, decoder = log.dataset.spaces.observations, log.dataset.spaces.actions
        self.pictures = encoder.image_shape is not None and encoder.width > PICTURE_COLUMNS
        self.screen = screen = Screen(_coarse(log.dataset) if self.pictures else log.dataset)
        first, self.actions = distinct(log.steps.actions)
        """The number of each step's action among `logged_actions`, unless actions are real."""
        self.logged_actions = log.steps.actions[first]
        steps = screen.dataset.transitions
        self.rows = log.at_states(steps.observations, steps.next_observations)
        self.ticks = self._ticks()
        self.table = False
        if not (decoder.continuous or self.ticks.any()):  # No table reaches beyond the records.
            merged = self.states.merged(log)
            count = len(merged.rows)
            few = count * len(first) * EXACT_STEPS <= len(log.steps)
            few &= encoder.n_states is not None or count <= MOST_LEVELS
            self.table = few or (encoder.width == 1 and bool(encoder.categorical[0]))
            if self.table:
                self.cells = distinct(merged.numbers[log.here], self.actions)[1]
        self.crowded = {
            at: labels
            for at in np.flatnonzero(screen.categorical & (not self.table)).tolist()
            if (labels := self.rows[:, at].astype(np.int64)).max() >= MANY
        }
        """The columns with many labels."""
        self.inputs = self._observed(halves[log.at_states(log.episodes, log.episodes)])
        self.outcomes = self._table_outcomes(merged) if self.table else screen.outcomes
        self.histories = history.missing_history(
            log, screen, self.outcomes, self.residuals, self.refined
        )
        """What predicts the future and is not in the observation."""
        if self.table and self.histories and len(merged.rows) <= MOST_INDICATED:
            self.table = False
        if self.table:
            self.states = merged

    @property
    def missing(self) -> str:
        """The histories, in words."""
        *names, last = dict.fromkeys(each.name for each in self.histories)
        return f"{', '.join(names)} and {last}" if names else last

    @cached_property
    def deterministic(self) -> bool:
        """Whether the columns and the action all but fix the reward and the next state."""

        def fixed(outcome: Outcome) -> bool:
            left, most = self.residuals(outcome), MOST_NOISE * outcome.values.var()
            return bool(left.var() < most or self.refined(outcome, left).var() < most)

        moves = [each for each in self.outcomes if each.needs_successor]
        rewards = [Outcome(self.log.steps.rewards)] * bool(np.ptp(self.log.steps.rewards))
        return bool(moves) and not self.table and all(map(fixed, moves + rewards))

    def with_history(self) -> tuple[Inputs, Array, dict[int, str]]:
        """The inputs of Q; what a step adds to each clock; and the names of those that matter."""
        log, inputs, width = self.log, self.inputs, self.rows.shape[1]
        ticks = np.pad(self.ticks, (0, len(inputs.categorical) - width))
        names = {at: self.screen.dataset.column_name(at) for at in self.screen.kept + self.moved}
        if idle := [at for at in np.flatnonzero(ticks) if at not in names]:
            inputs = replace(inputs, values=inputs.values.copy())
            inputs.values[:, idle], ticks[idle] = 0, 0
        names |= dict.fromkeys(range(width, len(ticks)), "")
        for each in self.histories:
            inputs, names[len(ticks)] = inputs.beside(each.values, each.categorical), each.name
            ticks = np.append(ticks, np.float32(each.is_clock and log.beyond > 0))
        return inputs, ticks, names

    def with_actions(self, inputs: Inputs) -> Inputs:
        """The inputs at each step, and its action."""
        if self.log.dataset.spaces.actions.continuous:
            return inputs[self.log.here].beside(self.log.steps.actions, False)
        labels = boosting.common_labels(self.actions)[self.actions]
        return inputs[self.log.here].beside(labels, True)

    def residuals(self, outcome: Outcome) -> Array:
        """What a quick model of the observation and the action leaves of an outcome."""
        if not self.table:
            return self.screen.residuals(outcome)
        cells = self.cells[self.screen.rows(outcome)]
        sums = np.apply_along_axis(lambda each: np.bincount(cells, each), -1, outcome.values)
        return np.asarray(outcome.values - (sums / np.bincount(cells).clip(min=1))[..., cells])

    def refined(self, outcome: Outcome, residuals: Array, inputs: Inputs | None = None) -> Array:
        """Those residuals, less what trees can still predict."""
        if self.table and inputs is None:
            return residuals
        added = range(self.rows.shape[1], len(self.inputs.categorical))
        inputs = inputs or self.inputs.only([*self.screen.kept, *added])
        rows = self.with_actions(inputs)[self.screen.rows(outcome)]
        trees = boosting.regression(rows, residuals)
        return residuals - trees(rows) if trees else residuals

    def _ticks(self) -> Array:
        """What a step adds to each column that is a clock, such as an age, if values go on."""
        log = self.log
        going = np.flatnonzero(~log.steps.terminated)[:: 1 + len(log.here) // 10_000]
        if not log.beyond or len(going) == 0:
            return np.zeros(self.rows.shape[1], np.float32)
        changes = self.rows[log.there[going]].astype(np.float64) - self.rows[going]
        mean = changes.mean(axis=0)
        steady = (np.ptp(changes, axis=0) < 0.25 * abs(mean)) & ~self.screen.categorical
        return np.asarray(mean * steady, np.float32)

    def _observed(self, halves: Array) -> Inputs:
        log, categorical = self.log, self.screen.categorical
        inputs = Inputs(self.rows.astype(np.float32), categorical, halves)
        for at, column in enumerate(self.rows.T):
            if categorical[at]:
                labels = column.astype(np.int64)
                inputs.values[:, at] = boosting.common_labels(labels)[labels]
            else:  # Float32 would blur a date in seconds.
                inputs.values[:, at] = column - np.float64(column[0])
        signals = [self.screen.residuals(Outcome(log.steps.rewards)), *self._action_signals()]
        for labels in self.crowded.values():
            for means in label_means(labels, halves, signals):
                inputs = inputs.beside(means, False)
        if (masks := self.states.masks) is not None:
            inputs = inputs.beside(masks[:, masks.any(axis=0) & ~masks.all(axis=0)], False)
        return inputs.beside(history.step_number(log).values, False) if log.clocked else inputs

    def _action_signals(self) -> list[Array]:
        if self.log.dataset.spaces.actions.continuous:
            return list(self.log.steps.actions.T[:MOST_SIGNALS].astype(np.float64))
        groups = self.screen.groups
        return [(groups == each) * 1.0 for each in np.unique(groups)[1 : MOST_SIGNALS + 1]]

    @cached_property
    def moved(self) -> list[int]:
        """The lasting numbers that actions move. A policy may take one to where it does matter."""
        log, found = self.log, []
        going = np.flatnonzero(~log.steps.terminated)[:: 1 + len(log.here) // 50_000]
        signals = np.array(self._action_signals()).reshape(-1, len(log.here))[:, going]
        for at in np.flatnonzero(~self.screen.categorical) if signals.size else ():
            now, then = (
                self.rows[each, at].astype(np.float64) for each in (going, log.there[going])
            )
            if at in self.screen.kept or not np.ptp(now) or not np.ptp(then):
                continue
            if np.corrcoef(now, then)[0, 1] > LASTING:
                everyone = Groups(0 * going)
                rest = everyone.without([np.array([0 * now + 1, (now - now.mean()) / now.std()])])
                test = ScoreTest(rest(then - now), everyone, LEAST_MOVED * now.var())
                if test.evidence(rest(signals)):
                    found.append(int(at))
        return found[:MOST_MOVED]

    def _table_outcomes(self, merged: States) -> list[Outcome]:
        """The next state enters by its mean reward, since states have no order."""
        log, steps = self.log, self.log.steps
        here, size = merged.numbers[log.here], len(merged.rows)
        means = np.bincount(here, steps.rewards, size) / np.bincount(here, None, size).clip(min=1)
        ahead = means[merged.numbers[log.there]][~steps.terminated]
        outcomes = [Outcome(steps.rewards), Outcome(steps.terminated * 1.0), Outcome(ahead, True)]
        return [each for each in outcomes if len(each.values) and np.ptp(each.values)]


def _coarse(dataset: Dataset) -> Dataset:
    """Pictures as the sums of a few stretches of their pixels."""
    steps = dataset.transitions
    edges = np.linspace(0, steps.observations.shape[1], PICTURE_COLUMNS, False).astype(int)
    now, then = (
        np.add.reduceat(each, edges, axis=1, dtype=np.float32)
        for each in (steps.observations, steps.next_observations)
    )
    spaces = Spaces.of(Box(-np.inf, np.inf, (PICTURE_COLUMNS,)), dataset.spaces.actions.space)
    return Dataset(replace(steps, observations=now, next_observations=then), spaces)
