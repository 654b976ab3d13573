"""Tests whether the observation is the whole state, and supplies the history that it lacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import chdtri

from zoo_approx import Outcome, Screen, Spline
from zoo_core.arrays import Array
from zoo_lab.offpolicy.log import Log

ACTION_DECAYS, DECAYS = (0.0, 0.7, 0.9, 0.97), (0.0, 0.7, 0.97)
MOST_ACTIONS, MOST_LAGGED = 8, 6
FALSE_ALARM = 1e-5
"""For each of some tens of tests."""
LEAST_EFFECT = 3e-4
"""The share of an outcome's variance that a history has to explain."""
CALENDAR, STEP = "the calendar", "the step number"


@dataclass(frozen=True)
class History:
    """Columns that sum up something which came before each state."""

    name: str
    values: Array

    @property
    def is_clock(self) -> bool:
        """Whether it only counts time."""
        return self.name in (CALENDAR, STEP)


def calendar(log: Log) -> History | None:
    """The time of each state, if episodes start at different ones."""
    if log.dataset.calendar is None:
        return None
    times = log.dataset.calendar[log.episodes] + log.times
    return History(CALENDAR, log.at_states(times, times + 1)[:, None])


def step_number(log: Log) -> History:
    """Within the episode."""
    return History(STEP, log.at_states(log.times, log.times + 1.0)[:, None])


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
    candidates = list(_candidates(log, screen, residuals(Outcome(log.steps.rewards))))
    found: dict[int, History] = {}
    for needs_successor in (False, True):
        own = [each for each in outcomes if each.needs_successor == needs_successor]
        if not own:
            continue
        rows = screen.rows(own[0])
        groups = [np.flatnonzero(screen.groups[rows] == g) for g in np.unique(screen.groups[rows])]
        blocks = [
            np.column_stack(
                [residuals(Outcome(c, needs_successor)) for c in _basis(each, log, rows)]
            )
            for each in candidates
        ]
        for outcome in own:
            left, least = residuals(outcome), LEAST_EFFECT * outcome.values.var()
            if not any(evidence(block, left, groups, least) for block in blocks):
                continue
            left = refined(outcome, left)
            for at in np.argsort([-evidence(block, left, groups, least) for block in blocks]):
                if evidence(blocks[at], left, groups, least):
                    found[at] = candidates[at]
                    joint = np.hstack([blocks[each] for each in found])
                    for members in groups:
                        part = joint[members]
                        gram = np.linalg.pinv(part.T @ part, 1e-10, hermitian=True)
                        left[members] -= part @ (gram @ (left[members] @ part))
    return list(found.values())


def evidence(block: Array, residuals: Array, groups: list[Array], least: float) -> float:
    """The score test of slopes on a block, shared or for each group; 0 where it may be chance.

    They must also explain a variance of `least`.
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
    for chi2, free in ((tests[0], width), (sum(tests[1:]), width * len(groups))):
        if chi2 > chdtri(free, FALSE_ALARM) and (chi2 - free) * residuals.var() > least * len(
            block
        ):
            best = max(best, chi2 - free)
    return best


def _basis(history: History, log: Log, rows: Array | slice) -> Array:
    values = history.values[log.here[rows]]
    return (Spline.of(values[:, 0], False)(values[:, 0]) if history.is_clock else values).T


def _candidates(log: Log, screen: Screen, surprises: Array) -> Iterator[History]:
    if dates := calendar(log):
        yield dates
    if log.longest == 1:
        return
    steps = log.steps
    if not log.clocked:
        yield step_number(log)
    if log.dataset.spaces.actions.continuous:
        signals = list(steps.actions.T)
    else:
        signals = [screen.groups == group for group in np.unique(screen.groups)]
    for signal in signals[:MOST_ACTIONS]:
        yield History("past actions", _traces(log, signal, ACTION_DECAYS))
    # Unlike the rewards themselves, their surprises do not shift with the policy.
    yield History("past rewards", _traces(log, surprises, DECAYS, averaged=True))
    numeric = [at for at in screen.kept if not screen.categorical[at]]
    for at in numeric[:MOST_LAGGED]:
        changes = steps.next_observations[:, at].astype(np.float64) - steps.observations[:, at]
        if np.ptp(changes[~steps.terminated]) > 1e-6 * abs(changes).max():
            name = f"earlier values of {log.dataset.column_name(at)}"
            yield History(name, _traces(log, changes, DECAYS[:2]))


def _traces(log: Log, signal: Array, decays: tuple[float, ...], averaged: bool = False) -> Array:
    """Σ_k decay^k signal_(t-1-k) within each episode, for every state."""
    columns = []
    for decay in decays:
        running = lfilter([1.0], [1.0, -decay], signal.astype(np.float64))
        carried = np.append(0.0, running)[log.dataset.starts][log.episodes]
        fading = decay ** (log.times + 1.0)
        after = (running - carried * fading) * ((1 - decay) / (1 - fading) if averaged else 1)
        columns.append(log.at_states(np.where(log.times > 0, np.roll(after, 1), 0.0), after))
    return np.stack(columns, axis=1, dtype=np.float32)
