"""Which columns a policy's decisions depend on, and how."""

import itertools
from typing import Any

import numpy as np

from zoo_approx import relevant_columns
from zoo_lab.explanation.decisions import Decisions, decided
from zoo_lab.rules.bins import round_between
from zoo_lab.rules.tree import Question, Rules
from zoo_lab.rules.wording import Path, phrase

SHUFFLED_ROWS, LEAST_ROWS = 200_000, 2000
"""For all columns together, and for each at least."""
MOST_DETAILED, DETAILED_SHARE = 4, 0.1
"""So many columns are shown in bands, if their influence is this share of the first one's."""
BANDS, MOST_LABELS = 5, 7


def influences(decisions: Decisions, tree: Rules) -> dict[int, dict[str, Any]]:
    """For each column, the share of decisions that change when it is shuffled (Breiman 2001)."""
    data, rng = decisions.data, np.random.default_rng(0)
    encoder, steps = data.spaces.observations, data.transitions
    some = rng.permutation(len(data))[: max(SHUFFLED_ROWS // encoder.n_values, LEAST_ROWS)]
    rows, masks = steps.observations[some], None if steps.masks is None else steps.masks[some]
    own, others = decided(decisions.policy, rows, masks), rng.permutation(len(some))
    predicting = set(relevant_columns(data))
    found: list[tuple[int, dict[str, Any]]] = []
    for column in encoder.value_columns.tolist():
        together, shuffled = [column, encoder.flags.get(column, column)], rows.copy()
        shuffled[:, together] = rows[:, together][others]
        changed = decisions.distance(own, decided(decisions.policy, shuffled, masks))
        about = {"name": data.column_name(column), "influence": float(changed.mean())}
        found.append((column, about | {"predicts": bool(predicting & {*together}), "bands": []}))
    found.sort(key=lambda each: -each[1]["influence"])
    for column, about in found[:MOST_DETAILED]:
        if about["influence"] > DETAILED_SHARE * found[0][1]["influence"]:
            about["bands"] = _bands(decisions, column, tree)
    return dict(found)


def _bands(decisions: Decisions, column: int, tree: Rules) -> list[dict[str, Any]]:
    data, bands = decisions.data, []
    rows = data.transitions.observations
    for path in _paths(decisions, column, tree):
        inside = np.all([question(rows) == answer for question, answer in path], axis=0)
        if inside.any() and decisions.common(inside):
            bands.append({"where": phrase(path, data)} | decisions.among(inside))
    return bands


def _paths(decisions: Decisions, column: int, tree: Rules) -> list[Path]:
    """The commonest labels and the rest; or bands of numbers that the rules' thresholds part."""
    encoder, rows = decisions.data.spaces.observations, decisions.data.transitions.observations
    if encoder.categorical[column]:
        counts = np.bincount(rows[:, column].astype(np.int64))
        labels = sorted(np.argsort(-counts, kind="stable")[:MOST_LABELS].tolist())
        paths: list[Path] = [[(Question(column, labels=[each]), True)] for each in labels]
        return [*paths, [(Question(column, labels=labels), False)]]
    flag, values = encoder.flags.get(column), np.sort(rows[~encoder.missing(rows, column), column])
    asked = (question for _, path, _ in tree.leaves(rows[:1]) for question, _ in path)
    edges = {each.threshold for each in asked if each.column == column} - {np.inf}
    if len(points := np.unique(values)) <= MOST_LABELS:
        edges = set(points[:-1].tolist())
    else:
        taken = values.searchsorted(sorted(edges), "right") / len(values)
        for level in np.arange(1, BANDS) / BANDS:
            if not (abs(taken - level) < 0.5 / BANDS).any():
                edges.add(
                    round_between(*np.quantile(values, [level - 0.04, level + 0.04]).tolist())
                )
    paths = [
        [
            (Question(column, low, None, flag, True), False),
            (Question(column, high, None, flag), True),
        ]
        for low, high in itertools.pairwise([-np.inf, *sorted(edges), np.inf])
    ]
    return [*paths, [(Question(column, np.inf, None, flag), False)]]
