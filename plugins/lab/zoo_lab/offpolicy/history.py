"""Tests whether the observation is the whole state, and supplies the history that it lacks."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dtbsv
from scipy.special import chdtri

from zoo_approx import Outcome, Screen, Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy.log import Log

FEW_DECAYS = (0.0, 0.7, 0.95)
DECAYS = (0.0, 0.25, 0.45, 0.6, 0.7, 0.78, 0.85, 0.9, 0.94, 0.97, 1.0)
MOST_ACTIONS, MOST_LAGGED, MOST_HISTORIES = 8, 6, 6
FALSE_ALARM, ACTIONS_ALARM = 1e-5, 3e-3
"""For each of some tens of tests."""
LEAST_EFFECT = 3e-4
"""The share of an outcome's variance that a history has to explain."""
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

    def block(history: History, outcome: Outcome) -> Array:
        values = history.values[log.here[screen.rows(outcome)]]
        curved = history.is_clock or history.categorical
        columns = Spline.of(values, history.categorical)(values).T if curved else [values]
        if len(columns) == 0:
            return np.zeros((len(values), 1))
        return np.column_stack([residuals(replace(outcome, values=each)) for each in columns])

    for _, alike in itertools.groupby(outcomes, lambda each: each.needs_successor):
        first = (own := list(alike))[0]
        actions = screen.groups[screen.rows(first)]
        groups = [np.flatnonzero(actions == each) for each in np.unique(actions)]
        quick = [(h.name, block(h, first)) for h in _candidates(log, screen, surprises, FEW_DECAYS)]
        for outcome in own:
            left, least = residuals(outcome), LEAST_EFFECT * outcome.values.var()
            # Any policy that differs moves past actions, so their effect on a gain is large.
            alarms = {ACTIONS: ACTIONS_ALARM} if not outcome.needs_successor else {}
            if not any(evidence(b, left, groups, least, alarms.get(name)) for name, b in quick):
                continue
            left = refined(outcome, left)
            # Each one that is added makes the policy's states less like the log's, so the best
            # of many decays does better than several.
            while len(found) < MOST_HISTORIES:
                known = [block(each, outcome) for each in found]
                left = without(known, left, groups)
                best, most = None, 0.0
                for each in _candidates(log, screen, surprises, DECAYS):
                    rest = without(known, block(each, outcome), groups)
                    alarm = None if found else alarms.get(each.name)
                    if (score := evidence(rest, left, groups, least, alarm)) > most:
                        best, most = each, score
                if best is None:
                    break
                found.append(best)
    return found


def without(blocks: list[Array], values: Array, groups: list[Array]) -> Array:
    """What a regression on these columns, for each group, leaves."""
    if not blocks:
        return values
    values, joint = values.copy(), np.hstack(blocks)
    for members in groups:
        part = joint[members]
        inverse = np.linalg.pinv(part.T @ part, 1e-10, hermitian=True)
        values[members] -= part @ (inverse @ (part.T @ values[members]))
    return values


def evidence(
    block: Array, residuals: Array, groups: list[Array], least: float, alarm: float | None = None
) -> float:
    """The score test of slopes on a block, shared or for each group; 0 where it may be chance.

    They must also explain a variance of `least`. `alarm` is another level for shared slopes.
    """
    scores, covariances = [], []
    for members in groups:
        part, errors = block[members], residuals[members]
        # Half of each row's own spread, since rare events leave most rows with none.
        spreads = (errors**2 + max(np.mean(errors**2), 0.01 * residuals.var())) / 2
        scores.append(errors @ part)
        covariances.append((part.T * spreads) @ part)
    tests = [
        float(score @ np.linalg.pinv(covariance, 1e-10, hermitian=True) @ score)
        for score, covariance in zip(
            [sum(scores), *scores], [sum(covariances), *covariances], strict=True
        )
    ]
    width, best = block.shape[1], 0.0
    for chi2, free, level in (
        (tests[0], width, alarm),
        (sum(tests[1:]), width * len(groups), None),
    ):
        explained = (chi2 - free) * residuals.var() / len(block)
        if chi2 > chdtri(free, level or FALSE_ALARM) and explained > least:
            best = max(best, chi2 - free)
    return best


def _candidates(
    log: Log, screen: Screen, surprises: Array, decays: tuple[float, ...]
) -> Iterator[History]:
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
    return log.at_states(np.where(log.times > 0, np.roll(after, 1), 0.0), after)
