"""One tree of gradient boosting, grown best leaf first from histograms (Ke et al. 2017).

With G and H the sums of a node's gradients and Hessians, its value is -G / (H + ridge), and a split
gains the rise in Σ G² / (H + ridge). All of this is compiled: most trees are small, and in
scikit-learn their nodes cost ten times as much as their samples.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zoo_approx.compiling import compilable
from zoo_core.arrays import Array

MOST_CODES = 255
LEAST_HESSIAN = 1e-3
LABEL_SAMPLES = 10.0
"""A label with fewer in a node goes to the right, and so many more shrink each label's mean."""
GRADIENT, HESSIAN, COUNT = range(3)
NODE = np.dtype(
    [(name, np.float64) for name in ("gradient", "hessian", "value", "gain")]
    + [(name, np.int64) for name in ("start", "stop", "slot", "input", "direction", "child")]
    + [(name, np.int64) for name in ("leaves", "first")]
)
"""Its samples are `order[start:stop]`, and its histogram is in a `slot`. Its best split scans an
`input` in a `direction`. Its children are `child` and the next node, and 0 is none. After pruning
it has so many `leaves`, numbered from `first`."""

inner = partial(compilable, exact=True, checked=False)


class Samples(NamedTuple):
    """What stays the same from tree to tree."""

    codes: Array
    """Of shape `(samples, inputs)`."""
    offsets: Array
    """Where each input's codes start in a histogram, and where the last end."""
    categorical: Array
    training: Array
    held: Array
    episodes: Array
    histograms: Array
    """Room for one for each leaf."""


class Limits(NamedTuple):
    """As in `BoostedTrees`."""

    leaves: int
    leaf_samples: int
    shrinkage: float
    ridge: float
    significance: float
    min_episodes: int


def grow_tree(
    samples: Samples, limits: Limits, gradients: Array, hessians: Array, scores: Array
) -> tuple[Array, Array]:
    """Add a tree to the `scores` of all samples. Gives it pruned, as a `Forest` holds one."""
    nodes, order = np.zeros(2 * limits.leaves - 1, NODE), samples.training.copy()
    lefts, spare = np.zeros((len(nodes), MOST_CODES), np.bool_), np.empty_like(order)
    scratch = np.empty(MOST_CODES + 1, np.int64)
    root, whole = nodes[0], samples.histograms[0]
    _count(samples, order, gradients, hessians, whole)
    known = whole[:, COUNT].copy()
    root.stop = len(order)
    for code in range(samples.offsets[1]):
        root.gradient += whole[code, GRADIENT]
        root.hessian += whole[code, HESSIAN]
    _find_split(samples, limits, root, scratch)

    for leaves in range(1, limits.leaves):
        at = _best_leaf(nodes)
        if at < 0:
            break
        node, left, right = nodes[at], nodes[2 * leaves - 1], nodes[2 * leaves]
        node.child = 2 * leaves - 1
        _split(samples, limits, node, left, right, known, lefts[at], scratch)
        _partition(samples.codes, node.input, lefts[at], order[node.start : node.stop], spare)
        small, large = (left, right) if _size(left) < _size(right) else (right, left)
        if leaves + 1 < limits.leaves and _size(large) >= 2 * limits.leaf_samples:
            small.slot, large.slot = leaves, node.slot
            part = samples.histograms[small.slot]
            _count(samples, order[small.start : small.stop], gradients, hessians, part)
            _subtract(samples.histograms[large.slot], part)
            _find_split(samples, limits, small, scratch)
            _find_split(samples, limits, large, scratch)

    _add_values(samples, limits.shrinkage, nodes, lefts, order, scores)
    _prune(samples, limits, nodes, order, known)
    return _tables(samples, limits, nodes, lefts)


@inner
def _size(node: Any) -> Any:
    return node.stop - node.start


@inner
def _value(gradient: float, hessian: float, ridge: float) -> float:
    return -gradient / (hessian + ridge + 1e-15)


@inner
def _count(samples: Samples, rows: Array, gradients: Array, hessians: Array, sums: Array) -> None:
    codes, offsets = samples.codes, samples.offsets
    sums.fill(0.0)
    for row in rows:
        gradient, hessian = gradients[row], hessians[row]
        for at in range(codes.shape[1]):
            place = np.uint64(offsets[at] + codes[row, at])  # Unsigned, it needs no test of sign.
            sums[place, GRADIENT] += gradient
            sums[place, HESSIAN] += hessian
            sums[place, COUNT] += 1.0


@inner
def _subtract(whole: Array, part: Array) -> None:
    rest, taken = whole.ravel(), part.ravel()
    for at in range(len(rest)):
        rest[at] -= taken[at]


@inner
def _best_leaf(nodes: Array) -> int:
    best, most = -1, 0.0
    for at in range(len(nodes)):
        if not nodes[at].child and nodes[at].gain > most:
            best, most = at, nodes[at].gain
    return best


@inner
def _candidates(sums: Array, node: Any, direction: int, codes: Array) -> int:
    """List the `codes` that may go left, in order, and give their number.

    Labels are sorted by their means (Fisher 1958), and half are listed from either end. The
    `direction` is that end, or 0 for numbers.
    """
    count = 0
    if not direction:
        for code in range(len(sums)):
            codes[count] = code
            count += sums[code, COUNT] > 0
        return count
    means = np.empty(len(sums))
    for step in range(len(sums)):
        code = step if direction > 0 else len(sums) - 1 - step
        if sums[code, HESSIAN] * (_size(node) / node.hessian) >= LABEL_SAMPLES:
            mean = direction * sums[code, GRADIENT] / (sums[code, HESSIAN] + LABEL_SAMPLES)
            at, count = count, count + 1
            while at and means[at - 1] > mean:
                means[at], codes[at], at = means[at - 1], codes[at - 1], at - 1
            means[at], codes[at] = mean, code
    return (count + 1) // 2 - (direction < 0) if count > 1 else 0


@inner
def _best_cut(sums: Array, node: Any, limits: Limits, codes: Array) -> tuple[float, int]:
    """The gain, and how many of the `codes` go left for it."""
    best, cut, gradient, hessian, count = 0.0, 0, 0.0, 0.0, 0.0
    before, most = node.gradient * node.value, _size(node) - limits.leaf_samples
    for at in range(len(codes)):
        code = np.uint64(codes[at])
        gradient += sums[code, GRADIENT]
        hessian += sums[code, HESSIAN]
        count += sums[code, COUNT]
        if count < limits.leaf_samples or hessian < LEAST_HESSIAN:
            continue
        rest, rest_hessian = node.gradient - gradient, node.hessian - hessian
        if count > most or rest_hessian < LEAST_HESSIAN:
            break
        gain = before - gradient * _value(gradient, hessian, limits.ridge)
        gain -= rest * _value(rest, rest_hessian, limits.ridge)
        if gain > best:
            best, cut = gain, at + 1
    return best, cut


@inner
def _find_split(samples: Samples, limits: Limits, node: Any, codes: Array) -> None:
    if _size(node) < 2 * limits.leaf_samples or node.hessian < LEAST_HESSIAN:
        return
    histogram, offsets = samples.histograms[node.slot], samples.offsets
    for at in range(len(samples.categorical)):
        sums, labels = histogram[offsets[at] : offsets[at + 1]], int(samples.categorical[at])
        for direction in range(labels, -labels - 1, -2):
            count = _candidates(sums, node, direction, codes)
            gain = _best_cut(sums, node, limits, codes[:count])[0]
            if gain > node.gain:
                node.gain, node.input, node.direction = gain, at, direction


@inner
def _split(
    samples: Samples,
    limits: Limits,
    node: Any,
    left: Any,
    right: Any,
    known: Array,
    goes_left: Array,
    codes: Array,
) -> None:
    """Fill in the children, and say of every code whether it `goes_left`.

    A number that no sample has goes with the nearest that one has, and a label with the majority.
    """
    start, stop = samples.offsets[node.input], samples.offsets[node.input + 1]
    sums, seen = samples.histograms[node.slot][start:stop], known[start:stop]
    count = _candidates(sums, node, node.direction, codes)
    cut = _best_cut(sums, node, limits, codes[:count])[1]
    left.start = left.stop = node.start
    for code in codes[:cut]:
        left.gradient += sums[code, GRADIENT]
        left.hessian += sums[code, HESSIAN]
        left.stop += int(sums[code, COUNT])
        goes_left[code] = True
    right.gradient, right.hessian = node.gradient - left.gradient, node.hessian - left.hessian
    right.start, right.stop = left.stop, node.stop
    left.value = _value(left.gradient, left.hessian, limits.ridge)
    right.value = _value(right.gradient, right.hessian, limits.ridge)
    if node.direction:
        for code in range(len(seen)):
            goes_left[code] |= not seen[code] and _size(left) > _size(right)
    else:
        above = codes[cut - 1] + 1
        while not seen[above]:
            above += 1
        goes_left[: (codes[cut - 1] + above) // 2 + 1].fill(True)


@inner
def _partition(codes: Array, column: int, goes_left: Array, rows: Array, spare: Array) -> None:
    """Each side keeps its order."""
    lefts = rights = 0
    for row in rows:
        left = int(goes_left[codes[row, column]])
        rows[lefts] = spare[rights] = row
        lefts, rights = lefts + left, rights + 1 - left
    for at in range(rights):
        rows[lefts + at] = spare[at]


@inner
def _add_values(
    samples: Samples, shrinkage: float, nodes: Array, lefts: Array, order: Array, scores: Array
) -> None:
    for node in nodes:
        if not node.child:
            for row in order[node.start : node.stop]:
                scores[row] += shrinkage * node.value
    for row in samples.held:
        at = 0
        while nodes[at].child:
            at = nodes[at].child + 1 - lefts[at, samples.codes[row, nodes[at].input]]
        scores[row] += shrinkage * nodes[at].value


@inner
def _prune(samples: Samples, limits: Limits, nodes: Array, order: Array, known: Array) -> None:
    """Count the `leaves`. A node with too few episodes has none, and so joins its sibling."""
    episodes = np.empty(limits.min_episodes, np.int64)
    for at in range(len(nodes) - 1, -1, -1):
        node, found = nodes[at], 0
        for row in order[node.start : node.stop]:
            episodes[found], same = samples.episodes[row], 0
            while episodes[same] != episodes[found]:
                same += 1
            found += same == found
            if found == limits.min_episodes:
                break
        needed = limits.significance
        if needed and node.direction:
            for count in known[samples.offsets[node.input] : samples.offsets[node.input + 1]]:
                needed += count > 0
        if node.child and node.gain >= needed:
            node.leaves = nodes[node.child].leaves + nodes[node.child + 1].leaves
        if not node.leaves:
            node.child, node.leaves = 0, found == limits.min_episodes or at == 0


@inner
def _tables(samples: Samples, limits: Limits, nodes: Array, lefts: Array) -> tuple[Array, Array]:
    """The leaves that each place in a histogram can reach, and their values."""
    reach, values = np.empty(samples.offsets[-1], np.uint64), np.zeros(limits.leaves)
    reach.fill(_bits(0, nodes[0].leaves))
    reached = np.zeros(len(nodes), np.bool_)
    reached[0] = True
    for at in range(len(nodes)):
        node = nodes[at]
        if not (reached[at] and node.leaves):
            continue
        if not node.child:
            values[node.first] = limits.shrinkage * node.value
            continue
        left, right = nodes[node.child], nodes[node.child + 1]
        reached[node.child] = reached[node.child + 1] = True
        left.first, right.first = node.first, node.first + left.leaves
        if left.leaves and right.leaves:
            own = reach[samples.offsets[node.input] : samples.offsets[node.input + 1]]
            not_left, not_right = ~_bits(left.first, left.leaves), ~_bits(right.first, right.leaves)
            for code in range(len(own)):
                own[code] &= not_right if lefts[at, code] else not_left
    return reach, values


@inner
def _bits(first: int, count: int) -> Any:
    return ~np.uint64(0) >> np.uint64(64 - count) << np.uint64(first)
