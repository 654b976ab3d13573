"""A tree's rules in the user's own names, labels and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core import Dataset, Policy
from zoo_core.arrays import Array
from zoo_core.runs import number
from zoo_core.spaces import Decoder, Labels
from zoo_lab.rules.tree import Question, Rules, tree_of

Path = Sequence[tuple[Question, bool]]


def describe(policy: Policy, data: Dataset) -> list[dict[str, Any]]:
    """Each rule of a tree policy: `when` it holds, its `action`, and its `share` of the rows.

    `otherwise` has the actions that it takes, in this order, where masks forbid that one.
    """
    tree, steps, rules = tree_of(policy), data.transitions, []
    assert tree is not None
    for leaf, path, reached in tree.leaves(steps.observations):
        masks = None if steps.masks is None else steps.masks[reached]
        action, *otherwise = choices(leaf, data.spaces.actions, masks)
        rule = {"when": conditions(path, data), "action": action, "otherwise": otherwise}
        rules.append(rule | {"share": float(reached.mean())})
    return rules


def choices(leaf: Rules, decoder: Decoder, masks: Array | None) -> list[Any]:
    """A leaf's action, and then those that rows with these masks fall back on."""
    if decoder.sort != "discrete":
        action = leaf.outputs
        if not decoder.continuous:
            action = np.array([action[block].argmax() for block in decoder.blocks])
        return [decoder.plain(action)]
    order = np.argsort(-leaf.outputs, kind="stable")
    used = [0] if masks is None or not len(masks) else np.unique(masks[:, order].argmax(axis=1))
    return list(decoder.decode(order[used]))


def conditions(path: Path, data: Dataset) -> list[str]:
    """What some answers say, in one phrase for each column."""
    columns: dict[int, list[tuple[Question, bool]]] = {}
    for question, answer in path:
        columns.setdefault(question.column, []).append((question, answer))
    return [f"{data.column_name(at)} is {phrase(own, data)}" for at, own in columns.items()]


def phrase(path: Path, data: Dataset) -> str:
    """The values that some answers about one column leave, such as `above 3, or missing`."""
    return _numbers(path, data) if path[0][0].labels is None else _labels(path, data)


def label_names(data: Dataset, column: int) -> list[str]:
    """What the user calls each position of a column of labels."""
    leaf, block = next(each for each in data.spaces.observations.layout if column < each[1].stop)
    if isinstance(space := leaf.space, Labels):
        names = ["missing" if label is None else str(label) for label in space.labels]
        return ["a rare one" if at == space.rest else name for at, name in enumerate(names)]
    start = int(np.broadcast_to(leaf.start, leaf.width)[column - block.start])
    return [str(start + at) for at in range(int(leaf.high[column - block.start]) + 1)]


def figure(value: float) -> str:
    """A threshold, with all its digits."""
    return f"{value:,.15g}"


def action_name(action: Any) -> str:
    """A label, or real numbers to a few digits."""
    if isinstance(action, list):
        return ", ".join(map(action_name, action))
    return number(action) if isinstance(action, float) else str(action)


def _labels(path: Path, data: Dataset) -> str:
    names = label_names(data, path[0][0].column)
    inside = np.ones(len(names), bool)
    for question, answer in path:
        inside &= np.isin(np.arange(len(names)), question.labels or []) == answer
    negated = inside.sum() > max(np.sum(~inside), 2)
    *first, last = (names[at] for at in np.flatnonzero(inside != negated))
    return "not " * int(negated) + (f"{', '.join(first)} or {last}" if first else last)


def _numbers(path: Path, data: Dataset) -> str:
    column, rows = path[0][0].column, data.transitions.observations
    low = max((each.threshold for each, answer in path if not answer), default=-np.inf)
    high = min((each.threshold for each, answer in path if answer), default=np.inf)
    gaps = data.spaces.observations.missing(rows, column)
    missing = gaps.any() and all(each.if_missing == answer for each, answer in path)
    if low >= high:
        return "missing"
    if low == -np.inf and high == np.inf:
        return "not missing"
    values = rows[~gaps, column]
    inside = np.unique(values[(low < values) & (values <= high)])
    whole = bool((values == np.rint(values)).all())
    if whole and len(inside) == 1 and np.ptp(values) <= 20:
        words = figure(inside[0])
    elif low == -np.inf:
        words = f"at most {figure(np.floor(high) if whole else high)}"
    else:
        words = f"above {figure(np.floor(low) if whole else low)}"
        words += f" and at most {figure(np.floor(high) if whole else high)}" * (high < np.inf)
    return words + ", or missing" * bool(missing)
