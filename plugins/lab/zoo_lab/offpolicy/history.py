"""Tests whether the observation is the whole state, and supplies the history that it lacks."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dtbsv

from zoo_approx import Outcome, Screen, Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy.log import Log
from zoo_lab.offpolicy.score_tests import Groups, ScoreTest

FEW_DECAYS = (0.0, 0.7, 0.95)
DECAYS = (0.0, 0.25, 0.45, 0.6, 0.7, 0.78, 0.85, 0.9, 0.94, 0.97, 1.0)
MOST_ACTIONS, MOST_LAGGED, MOST_HISTORIES = 8, 6, 6
ACTIONS_ALARM = 3e-3
TOGETHER = 12
"""So many candidates share a pass over the model of the observation."""
LEAST_EFFECT = 3e-4
"""The share of an outcome's variance that a history has to explain."""
Decays = tuple[float, ...]
CALENDAR, STEP, ACTIONS = "the calendar", "the step number", "past actions"


@dataclass(frozen=True)
class History:
    """A column that sums up something which came before each state."""

    name: str
    values: Array
    categorical: bool = False

    @property
    def is_clock(self) -> bool:
        """Whether it only counts time."""
        return self.name in (CALENDAR, STEP)


def calendar(log: Log) -> list[History]:
    """The time of each state in steps, if episodes start at different ones; and its cycles."""
    times = log.dataset.calendar
    if times is None:
        return []
    numbers = (times - times.min()).astype(np.float64)
    gaps = np.diff(numbers)[log.times[1:] > 0]
    step = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1.0
    numbers = log.at_states(numbers, numbers + step)
    found = [History(CALENDAR, numbers / step)] if np.ptp(numbers[log.dataset.starts]) else []
    if times.dtype.kind != "M":
        return found
    moments = times.min() + numbers.astype("timedelta64[us]")
    hours, days, months = (moments.astype(f"datetime64[{unit}]") for unit in "hDM")
    of_month = (days - months).astype(int)
    daily = len(np.unique(of_month[log.here])) > 3  # The weekday of a month's first says nothing.
    cycles = {
        "the hour": (hours.astype(int), 24, np.ptp((hours - days)[log.here].astype(int)) > 1),
        "the day of the week": (days.astype(int), 7, daily),
        "the day of the month": (of_month, 31, daily),
        "the month": (months.astype(int), 12, np.ptp(months.astype(int)) > 12),
    }
    return found + [
        History(name, counts % period, categorical=True)
        for name, (counts, period, telling) in cycles.items()
        if telling
    ]


def step_number(log: Log) -> History:
    """Within the episode."""
    return History(STEP, log.at_states(log.times, log.times + 1.0))


def missing_history(
    log: Log,
    screen: Screen,
    outcomes: list[Outcome],
    residuals: Callable[[Outcome], Array],
    refined: Callable[[Outcome, Array], Array],
) -> list[History]:
    """Those that predict an outcome beyond what the observation and the action do.

    `residuals` takes out a quick model of these two, and `refined` what that model misses.
    """
    surprises = residuals(Outcome(log.steps.rewards))
    found: list[History] = []

    def blocks(outcome: Outcome, groups: Groups, decays: Decays) -> list[tuple[History, Array]]:
        """Each candidate, and what the observation leaves of its columns."""
        steps, made = log.here[screen.rows(outcome)], list[tuple[History, Array]]()
        candidates = _candidates(log, screen, surprises, decays)
        while some := list(itertools.islice(candidates, TOGETHER)):
            columns = [_columns(each, steps) for each in some]
            left = groups.sorted(residuals(replace(outcome, values=np.vstack(columns))))
            made += zip(some, np.split(left, np.cumsum(list(map(len, columns)))[:-1]), strict=True)
        return made

    for _, alike in itertools.groupby(outcomes, lambda each: each.needs_successor):
        first = (own := list(alike))[0]
        groups = Groups(screen.groups[screen.rows(first)])
        tried = functools.cache(functools.partial(blocks, first, groups))
        steps = log.here[screen.rows(first)]
        known = [
            groups.sorted(residuals(replace(first, values=_columns(each, steps)))) for each in found
        ]
        for outcome in own:
            if len(found) == MOST_HISTORIES:
                return found
            left, least = residuals(outcome), LEAST_EFFECT * outcome.values.var()
            # Any policy that differs moves past actions, so their effect on a gain is large.
            alarms = {ACTIONS: ACTIONS_ALARM} if not outcome.needs_successor else {}
            test = ScoreTest(groups.sorted(left), groups, least)
            if not any(test.evidence(b, alarms.get(h.name)) for h, b in tried(FEW_DECAYS)):
                continue
            left = groups.sorted(refined(outcome, left))
            # Each one that is added makes the policy's states less like the log's, so the best
            # of many decays does better than several.
            while len(found) < MOST_HISTORIES:
                rest = groups.without(known)
                test = ScoreTest(left := rest(left), groups, least)
                scores = [
                    test.evidence(rest(block), None if found else alarms.get(each.name))
                    for each, block in tried(DECAYS)
                ]
                if not any(scores):
                    break
                best, block = tried(DECAYS)[np.argmax(scores)]
                found.append(best)
                known.append(block)
    return found


def _columns(history: History, steps: Array) -> Array:
    """Of shape `(columns, steps)`."""
    values = history.values[steps]
    if not (history.is_clock or history.categorical):
        return values[None]
    columns = Spline.of(values, history.categorical)(values).T
    return columns if len(columns) else np.zeros((1, len(values)))


def _candidates(log: Log, screen: Screen, surprises: Array, decays: Decays) -> Iterator[History]:
    yield from calendar(log)
    if log.longest == 1:
        return
    steps = screen.dataset.transitions
    if not log.clocked:
        yield step_number(log)
    if log.dataset.spaces.actions.continuous:
        signals = list(steps.actions.T)
    else:
        signals = [screen.groups == group for group in np.unique(screen.groups)]
    for signal, decay in itertools.product(signals[:MOST_ACTIONS], decays):
        yield History(ACTIONS, _trace(log, signal, decay))
    # Unlike the rewards themselves, their surprises do not shift with the policy.
    for decay in decays:
        weights = _trace(log, np.ones(len(surprises)), decay)
        yield History("past rewards", _trace(log, surprises, decay) / (1 + weights))
    for at in [at for at in screen.kept if not screen.categorical[at]][:MOST_LAGGED]:
        changes = steps.next_observations[:, at].astype(np.float64) - steps.observations[:, at]
        if np.ptp(changes[~steps.terminated]) > 1e-6 * abs(changes).max():
            name = f"earlier values of {screen.dataset.column_name(at)}"
            yield from (History(name, _trace(log, changes, each)) for each in decays if each < 0.8)


def _trace(log: Log, signal: Array, decay: float) -> Array:
    """Σ_k decay^k signal_(t-1-k) within each episode, for every state."""
    bands = np.full((2, len(signal)), -decay, order="F")
    bands[1, log.dataset.starts - 1] = 0.0
    after = dtbsv(1, bands, signal, lower=True, diag=True)  # Solves x_t - decay x_(t-1) = signal_t.
    states = np.concatenate([[0.0], after[:-1], after[log.cut]])
    states[log.dataset.starts] = 0.0
    return states
