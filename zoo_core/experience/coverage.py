"""Which states and actions some data covers, as an outline small enough for a policy file."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import scipy
from gymnasium.spaces import Box, Discrete, Tuple

from zoo_core.arrays import Array
from zoo_core.envs.transitions import Transitions
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.sharing import (
    episodes_in,
    min_episodes,
    reached_range,
    round_inwards,
    round_up,
)
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.encoder import Encoder
from zoo_core.spaces.pair import Spaces

ENOUGH_SAMPLES = 5
"""An action is covered in a state or a region once the data holds it there this often."""
SAMPLE_CELLS = 10**6
MOST_ROWS, MOST_COLUMNS = 20_000, 64
MOST_REGIONS, REGION_ROWS = 100, 40
CACHED_ROWS = 512
MARGIN = 0.05
"""The share of a column's range by which a familiar number may leave it."""
REACH = 1.5
"""How many of its radii a familiar row may lie from the centre of the nearest region."""
MOST_LEFT_OUT = 0.05
"""The share of the log's own rows that may be unfamiliar for lack of episodes."""


@dataclass
class Coverage:
    """Regions of the observations, and how often each action was taken in each.

    Where observations are finite, a region is a state. Otherwise it is a cluster of rows, kept
    as a centre and a radius, so that the policy file is no copy of the log. For a run, every
    range, region and count rests on `min_episodes` episodes, and a pooled label is in no region.
    """

    low: Array
    high: Array
    counts: Array
    """`(regions, n_actions)`; one column if the actions are real."""
    states: Array | None = None
    scale: Array | None = None
    centres: Array | None = None
    radii: Array | None = None
    margins: Array | None = None
    """How far a familiar number may lie below `low`, and above `high`."""

    @classmethod
    def of(cls, dataset: Dataset, clustered: bool = False) -> "Coverage":
        """The outline of a log, `clustered` even if its states are finite.

        Clusters come from a sample, and their counts are scaled up to the whole log.
        """
        encoder, decoder = dataset.spaces.observations, dataset.spaces.actions
        rows, actions = dataset.transitions.observations, dataset.transitions.actions
        least, episodes = min_episodes(dataset), dataset.group_numbers()
        low, high, margins = _ranges(dataset, least)
        outline = cls(low, high, np.empty(0), margins=margins)
        chosen = np.flatnonzero(~encoder.pooled(rows).any(axis=1))
        n_rows, n_slots = len(chosen), max(decoder.n_actions, 1)
        if encoder.n_states is not None and not clustered:
            states, regions = np.unique(encoder.indices(rows[chosen]), return_inverse=True)
            common = episodes_in(regions, episodes[chosen], len(states)) >= least
            outline.states, regions = states[common], _renumbered(regions, common)
            n_regions = len(outline.states)
        else:
            size = min(n_rows, MOST_ROWS, max(SAMPLE_CELLS // encoder.size, 200))
            chosen = chosen[np.random.default_rng(0).choice(n_rows, size, replace=False)]
            per_region = max(REGION_ROWS, 2 * max(least, ENOUGH_SAMPLES) * n_slots)
            wanted = min(size // per_region, MOST_REGIONS)
            regions = outline._cluster(encoder, rows[chosen], episodes[chosen], wanted, least)
            n_regions = len(outline.radii if outline.radii is not None else ())
        inside = chosen[regions >= 0]
        cells = regions[regions >= 0, None] * n_slots + action_slots(decoder, actions)[inside]
        owners, size = np.repeat(episodes[inside], cells.shape[1]), n_regions * n_slots
        counts = np.bincount(cells.ravel(), minlength=size) * (n_rows / max(len(chosen), 1))
        counts *= episodes_in(cells.ravel(), owners, size) >= least
        outline.counts = np.rint(counts).astype(np.int32).reshape(n_regions, n_slots)
        return outline

    def regions(self, encoder: Encoder, rows: Array) -> Array:
        """The region of each row, or -1 for a row unlike the log's."""
        if len(self.counts) == 0:
            return np.full(len(rows), -1)
        if self.states is not None:
            numbers = encoder.indices(rows)
            nearest = np.searchsorted(self.states, numbers).clip(max=len(self.states) - 1)
            return np.where(self.states[nearest] == numbers, nearest, -1)
        assert self.centres is not None
        nearest, distances = _nearest(self._points(encoder, rows), self.centres)
        near = distances <= self.reaches[nearest]
        strange = (self.outside(encoder, rows) | encoder.pooled(rows)).any(axis=1)
        return np.where(near & ~strange, nearest, -1)

    def support(self, decoder: Decoder, regions: Array, actions: Array) -> Array:
        """How often each action was taken in these `regions`. All real actions count as one."""
        # The last row serves the region -1.
        counts = np.pad(self.counts, ((0, 1), (0, 0)))[regions]
        return np.asarray(np.take_along_axis(counts, action_slots(decoder, actions), 1).min(axis=1))

    def outside(self, encoder: Encoder, rows: Array) -> Array:
        """Which cells hold a number beyond the log's range."""
        low, high = self.bounds(encoder)
        return np.asarray((rows < low) | (rows > high))

    def bounds(self, encoder: Encoder) -> tuple[Array, Array]:
        """The least and the most that is familiar in each column. Labels have no bounds."""
        usual = 0.0 if self.states is not None else MARGIN * (self.high - self.low)
        below, above = (usual, usual) if self.margins is None else self.margins
        endless = np.where(encoder.categorical, np.inf, 0.0)
        return self.low - below - endless, self.high + above + endless

    @property
    def reaches(self) -> Array:
        """How far a familiar row may lie from the centre of each region."""
        assert self.radii is not None
        return np.asarray(REACH * self.radii + 1e-6)

    def origin(self, encoder: Encoder) -> Array:
        """The vector from which the centres are measured."""
        return encoder.vectors(self.low[None], np.float64)

    @staticmethod
    def stretches(encoder: Encoder) -> Array | None:
        """Where sums over neighbouring columns start. They keep the gist of a picture."""
        edges = np.linspace(0, encoder.size, MOST_COLUMNS, endpoint=False).astype(int)
        return edges if encoder.size > MOST_COLUMNS else None

    def _cluster(
        self, encoder: Encoder, rows: Array, episodes: Array, wanted: int, least: int
    ) -> Array:
        """The region of each row. There are fewer regions if too many rows would be in none."""
        if len(rows) == 0:
            return np.zeros(0, np.int64)
        spread = rows[:, ~encoder.categorical].std(axis=0, dtype=np.float64)
        self.scale = np.ones(encoder.size)
        self.scale[: len(spread)] = 1 / np.where(spread > 0, spread, 1)
        points = self._points(encoder, rows)
        while True:
            first = points[: max(wanted, 1)]
            with warnings.catch_warnings(action="ignore"):  # Empty clusters go below.
                centres, _ = scipy.cluster.vq.kmeans2(points, first, iter=5, minit="matrix")
            regions = scipy.cluster.vq.vq(points, centres)[0]
            sizes = np.bincount(regions, minlength=len(centres))
            common = episodes_in(regions, episodes, len(centres)) >= least
            if wanted <= 1 or common[regions].mean() >= 1 - MOST_LEFT_OUT:
                break
            wanted //= 2
        regions = _renumbered(regions, common & (sizes >= min(ENOUGH_SAMPLES, sizes.max())))
        centres, radii = [], []
        for members in (regions == region for region in range(regions.max() + 1)):
            _, owners, counts = np.unique(episodes[members], False, True, True)
            # Each episode counts once, or a long one would be the centre.
            weights = 1 / counts[owners] if least > 1 else None
            centres.append(np.average(points[members], axis=0, weights=weights))
            distances = np.linalg.norm(points[members] - centres[-1], axis=1)
            radii.append(distances.mean() + 2 * distances.std())
        self.centres, self.radii = np.array(centres), np.maximum(radii, np.median(radii or [0]))
        return regions

    def _points(self, encoder: Encoder, rows: Array) -> Array:
        points: Array = (encoder.vectors(rows, np.float64) - self.origin(encoder)) * self.scale
        edges = self.stretches(encoder)
        return points if edges is None else np.add.reduceat(points, edges, axis=1)


def uncovered(sample: Transitions, visits: Transitions, spaces: Spaces) -> Array:
    """Which `visits` lie in no region of a `sample`, or take an action that it lacks there."""
    decoder = spaces.actions
    if count := len(decoder.amount_columns):  # They count as further columns of the state.
        columns = Box(-np.inf, np.inf, (count,), np.float64)
        choices = Discrete(1) if decoder.continuous else decoder.choices.space
        spaces = Spaces.of(Tuple((spaces.observations.space, columns)), choices)
        sample, visits = (_amounts_observed(each, decoder) for each in (sample, visits))
    coverage = Coverage.of(Dataset(sample, spaces), clustered=True)
    if spaces.observations.width > MOST_COLUMNS:  # Some column of most rows would be out of range.
        coverage.margins = np.full(2, np.inf)
    regions = coverage.regions(spaces.observations, visits.observations)
    return np.asarray(coverage.support(spaces.actions, regions, visits.actions) == 0)


def _amounts_observed(steps: Transitions, decoder: Decoder) -> Transitions:
    choices, amounts = decoder.split(steps.actions)
    actions = np.zeros(len(steps), int) if decoder.continuous else choices
    return replace(steps, observations=np.c_[steps.observations, amounts], actions=actions)


def action_slots(decoder: Decoder, actions: Array) -> Array:
    """Where each part of each action lies in a mask or a row of counts. Real ones share a slot."""
    if decoder.continuous:
        return np.zeros((len(actions), 1), np.int64)
    return decoder.slots(actions)


def _nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Each point's nearest centre and its distance, several times quicker than by SciPy's `vq`."""
    nearest, halves = np.empty(len(points), np.int64), np.square(centres).sum(axis=1) / 2
    for at in range(0, len(points), CACHED_ROWS):
        closeness = points[at : at + CACHED_ROWS] @ centres.T
        closeness -= halves
        nearest[at : at + CACHED_ROWS] = closeness.argmax(axis=1)
    offsets = points - centres.take(nearest, axis=0)
    return nearest, np.sqrt(np.einsum("nd,nd->n", offsets, offsets))


def _renumbered(regions: Array, kept: Array) -> Array:
    """Numbers among the regions that are kept, and -1 for the others."""
    return np.where(kept[regions], np.cumsum(kept)[regions] - 1, -1)


def _ranges(dataset: Dataset, least: int) -> tuple[Array, Array, Array | None]:
    """How far `least` episodes go in each column, and how much farther the others probably do."""
    encoder, rows = dataset.spaces.observations, dataset.transitions.observations
    if least == 1:
        return rows.min(axis=0).astype(float), rows.max(axis=0).astype(float), None
    if encoder.n_states is not None:
        return encoder.low, encoder.high, None
    sample = rows[:: 1 + rows.size // SAMPLE_CELLS]
    mean, deviation = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
    low, high = reached_range(rows, dataset.group_starts, least)
    low, high = round_inwards(np.minimum(low, high), np.maximum(low, high))
    inner_low, inner_high = reached_range(rows, dataset.group_starts, 3 * least)
    # An exponential tail reaches one episode in log(least) / log(3) such steps.
    tails = np.array([inner_low - low, high - inner_high]) * np.log(least) / np.log(3)
    margins = np.maximum(tails, 0) + MARGIN * (high - low)
    left_out = ((sample < low - margins[0]) | (sample > high + margins[1])).mean(axis=0)
    # Where episodes keep to ranges of their own, the moments say more than the overlap does.
    wide = np.maximum(margins, [low - mean + 3 * deviation, mean + 3 * deviation - high])
    margins = np.where(left_out > MOST_LEFT_OUT, wide, margins)
    low, high = (np.where(encoder.categorical, 0, end) for end in (low, high))
    return low, high, round_up(margins, margins, 2)
