"""Weights that undo hidden confounding in a log, from its propensities.

If something unlogged drove both the action and the outcome, a regression on (s, a) credits the
action with its effect. The propensity μ saw that cause, and a step's weight g(s, a) / μ makes the
action independent of it, for any g. With log g = E[log μ | s, a] the weights vary least.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from zoo_core import Dataset, DatasetSource, Source
from zoo_core.arrays import Array
from zoo_core.spaces import Encoder

FALSE_ALARMS = 0.01
"""The probability that a log with no confounding is weighted, which only adds noise."""
LEAST_BIAS = 0.005
"""The share of an outcome's deviation by which weights must move its mean, to be worth using."""
ROUNDING = 0.01
"""Propensities that differ by a smaller share count as equal."""
MOST_ROWS, MOST_COLUMNS, MOST_LABELS = 100_000, 128, 32
LEAST_ROWS, FOLD_STEPS = 50, 100
WEIGHTED = (
    "Something that the columns lack seems to have driven both the logged actions and their "
    "outcomes. So steps are weighted by their propensities, which leaves {:.0%} of the sample size."
)


def step_weights(source: Source) -> Array | None:
    """The `confounding_weights` of the log of a `source`, if any, with a note for the summary."""
    weights = confounding_weights(source.data) if isinstance(source, DatasetSource) else None
    if weights is not None:
        source.notes.append(WEIGHTED.format(weights.mean() ** 2 / np.mean(weights**2)))
    return weights


def confounding_weights(log: Dataset) -> Array | None:
    """A weight for each step of a `log`, or None if weights would remove no bias that it shows.

    That is so without propensities, if the columns explain them, or if what the columns leave of
    them is unrelated to the rewards, the endings and the next observations.
    """
    steps, encoder = log.transitions, log.spaces.observations
    if steps.propensities is None or len(log) < LEAST_ROWS:
        return None
    logs = np.log(steps.propensities, dtype=np.float64)
    actions = _numbered(steps.actions * (not log.spaces.actions.continuous))
    cells = _cells(log, actions)
    groups = actions if cells is None else cells
    unexplained = _centred(logs, groups)
    if abs(unexplained).max() < ROUNDING:
        return None
    some = np.random.default_rng(0).permutation(len(log))[:MOST_ROWS]
    now, then = (
        _columns(encoder, at[some]) for at in (steps.observations, steps.next_observations)
    )
    ended = steps.terminated[some, None]
    outcomes = np.column_stack([steps.rewards[some], ended, (then - now) * ~ended])
    if cells is not None:
        residuals = np.column_stack([_centred(each, cells[some]) for each in outcomes.T])
        if not _related(unexplained[some], residuals, outcomes, actions[some], cells[some]):
            return None
    else:
        explain = _boosted(log, logs, some)
        residuals, sides = _linear_residuals(now, steps.actions[some], actions[some], outcomes)
        if not _related(_centred(logs[some] - explain(some), sides), residuals, outcomes, sides):
            return None
        pieces = np.array_split(np.arange(len(log)), 1 + len(log) // MOST_ROWS)
        unexplained = logs - np.concatenate(list(map(explain, pieces)))
    return _truncated(np.exp(-unexplained), groups)


def _cells(log: Dataset, actions: Array) -> Array | None:
    """The (s, a) of each step, if they recur so often that a table can explain the propensities."""
    encoder = log.spaces.observations
    if encoder.n_states is None or log.spaces.actions.continuous:
        return None
    cells = _numbered(encoder.indices(log.transitions.observations) * len(log) + actions)
    return cells if cells.max() < 0.8 * len(log) else None


def _boosted(log: Dataset, targets: Array, some: Array) -> Callable[[Array], Array]:
    """Predicts the targets of steps from (s, a), by trees that saw other episodes among `some`.

    Trees that had seen a step would partly explain its hidden cause away.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    steps = log.transitions
    folds = (log.group_numbers() + log.times() // FOLD_STEPS) % 2
    if np.bincount(folds[some], minlength=2).min() < len(some) / 4:
        folds = np.arange(len(log)) % 2

    def inputs(at: Array) -> Array:
        masks = [] if steps.masks is None else [steps.masks[at, :MOST_LABELS]]
        columns = _columns(log.spaces.observations, steps.observations[at])
        return np.column_stack([columns, steps.actions[at], *masks])

    def fit(at: Array) -> HistGradientBoostingRegressor:
        trees = HistGradientBoostingRegressor(
            learning_rate=0.25, max_iter=60, early_stopping=True, n_iter_no_change=3, random_state=0
        )
        with threadpool_limits(1):  # The same bits on any number of cores.
            return trees.fit(inputs(at), targets[at])

    models = [fit(some[folds[some] != fold]) for fold in (0, 1)]

    def predict(at: Array) -> Array:
        predictions = np.empty(len(at))
        for fold in np.unique(folds[at]):
            with threadpool_limits(1):
                predictions[folds[at] == fold] = models[fold].predict(inputs(at[folds[at] == fold]))
        return predictions

    return predict


def _linear_residuals(
    design: Array, taken: Array, actions: Array, outcomes: Array
) -> tuple[Array, Array]:
    """What a linear fit for each action leaves of the outcomes, and groups of like actions."""
    sides = actions
    if taken.dtype.kind == "f":
        # A cause that makes high actions likelier makes low ones rarer, which would cancel.
        sides = _numbered(_residuals(taken[:, :3], design) > 0)
        design = np.column_stack([design, taken])
    residuals = np.empty_like(outcomes)
    for members in np.split(np.argsort(actions), np.flatnonzero(np.diff(np.sort(actions))) + 1):
        residuals[members] = _residuals(outcomes[members], design[members])
    return residuals, sides


def _residuals(targets: Array, design: Array) -> Array:
    design, targets = design - design.mean(axis=0), targets - targets.mean(axis=0)
    design /= np.where((spread := design.std(axis=0)) > 0, spread, 1)
    inverse = np.linalg.pinv(design.T @ design, 1e-10, hermitian=True)
    return np.asarray(targets - design @ (inverse @ (design.T @ targets)))


def _related(unexplained: Array, residuals: Array, outcomes: Array, *groupings: Array) -> bool:
    """Whether it covaries with an outcome in some group. The reward, first, has half the risk."""
    least = LEAST_BIAS * outcomes.std(axis=0)
    noisy = np.flatnonzero((residuals.std(axis=0) > least) & (np.ptp(outcomes, axis=0) > 0))
    for groups in groupings:
        sizes, squares = np.bincount(groups).clip(min=1), np.bincount(groups, unexplained**2)
        tests = 2 * len(groupings) * max(int(np.count_nonzero(squares)), 1)
        for at in noisy:
            scores = unexplained * residuals[:, at]
            # The scores of a rare outcome show too little spread of their own.
            usual = squares * np.bincount(groups, residuals[:, at] ** 2) / sizes
            errors = np.sqrt(np.maximum(np.bincount(groups, scores**2), usual))
            threshold = -ndtri(FALSE_ALARMS / 2 / tests / (len(noisy) if at else 1))
            shifts = abs(np.bincount(groups, scores))
            if (shifts > np.maximum(threshold * errors, least[at] * sizes)).any():
                return True
    return False


def _truncated(weights: Array, groups: Array) -> Array:
    """With mean one in each group, and cut at the root of its size (Ionides 2008)."""
    sizes = np.bincount(groups)[groups]
    weights = np.minimum(weights / _means(weights, groups), np.sqrt(sizes))
    return np.asarray(weights / _means(weights, groups))


def _columns(encoder: Encoder, rows: Array) -> Array:
    """The first numbers, and then indicators of the labels, which share them if they are many."""
    parts = [rows[:, np.flatnonzero(~encoder.categorical)[:MOST_COLUMNS]]]
    for at in np.flatnonzero(encoder.categorical):
        if sum(part.shape[1] for part in parts) >= MOST_COLUMNS:
            break
        size = min(int(encoder.high[at]) + 1, MOST_LABELS)
        parts.append(rows[:, [at]] % size == np.arange(size))
    return np.hstack(parts, dtype=np.float64)[:, :MOST_COLUMNS]


def _numbered(keys: Array) -> Array:
    """A number from 0 for each distinct row."""
    numbers = np.zeros(len(keys), np.int64)
    for column in keys.reshape(len(keys), -1).T:
        own = np.unique(column, return_inverse=True)[1]
        numbers = np.unique(numbers * len(keys) + own, return_inverse=True)[1]
    return numbers


def _means(values: Array, groups: Array) -> Array:
    return np.asarray(np.bincount(groups, values)[groups] / np.bincount(groups)[groups])


def _centred(values: Array, groups: Array) -> Array:
    return np.asarray(values - _means(values, groups))
