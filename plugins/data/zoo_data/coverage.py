"""An outline of where a log has been, small enough to travel inside a policy file."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from zoo_core import Dataset
from zoo_core.arrays import Array
from zoo_core.spaces import Decoder, Encoder
from zoo_data.encoding import action_slots

SAMPLE_CELLS = 10**6
MOST_ROWS, MOST_COLUMNS = 20_000, 64
MOST_REGIONS, REGION_ROWS, FEWEST_ROWS = 100, 40, 5
MARGIN = 0.05
"""The share of a column's range by which a familiar number may leave it."""
REACH = 1.5
"""How many of its radii a familiar row may lie from the centre of the nearest region."""


@dataclass
class Coverage:
    """Regions of the observations, and how often each action was taken in each.

    Where observations are finite, a region is a state. Otherwise it is a cluster of rows, kept
    as a centre and a radius, so that the policy file is no copy of the log.
    """

    low: Array
    high: Array
    counts: Array
    """`(regions, n_actions)`; one column if the actions are real."""
    states: Array | None = None
    scale: Array | None = None
    centres: Array | None = None
    radii: Array | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "Coverage":
        """Clusters come from a sample, and their counts are scaled up to the whole log."""
        encoder, decoder = dataset.spaces.observations, dataset.spaces.actions
        rows, actions = dataset.transitions.observations, dataset.transitions.actions
        outline = cls(rows.min(axis=0).astype(float), rows.max(axis=0).astype(float), np.empty(0))
        if encoder.n_states is not None:
            outline.states, regions = np.unique(encoder.indices(rows), return_inverse=True)
        else:
            rng = np.random.default_rng(0)
            size = min(len(rows), MOST_ROWS, max(SAMPLE_CELLS // encoder.size, 200))
            chosen = rng.choice(len(rows), size, replace=False)
            regions, actions = outline._cluster(encoder, rows[chosen]), actions[chosen]
        n_regions = regions.max() + 1 if outline.radii is None else len(outline.radii)
        counts = np.zeros((n_regions, max(decoder.n_actions, 1)))
        np.add.at(counts, (regions[:, None], action_slots(decoder, actions)), 1)
        outline.counts = np.rint(counts * len(rows) / len(regions)).astype(np.int32)
        return outline

    def regions(self, encoder: Encoder, rows: Array) -> Array:
        """The region of each row, or -1 for a row unlike the log's."""
        if self.states is not None:
            numbers = encoder.indices(rows)
            nearest = np.searchsorted(self.states, numbers).clip(max=len(self.states) - 1)
            return np.where(self.states[nearest] == numbers, nearest, -1)
        assert self.radii is not None
        nearest, distances = vq(self._points(encoder, rows), self.centres)
        near = distances <= REACH * self.radii[nearest] + 1e-6
        return np.where(near & ~self.outside(encoder, rows).any(axis=1), nearest, -1)

    def support(self, decoder: Decoder, regions: Array, actions: Array) -> Array:
        """How often each action was taken in its region; for real actions, any action."""
        counts = np.take_along_axis(self.counts[regions], action_slots(decoder, actions), 1)
        return np.where(regions < 0, 0, counts.min(axis=1))

    def outside(self, encoder: Encoder, rows: Array) -> Array:
        """Which cells hold a number beyond the log's range."""
        margin = 0.0 if self.states is not None else MARGIN * (self.high - self.low)
        beyond: Array = (rows < self.low - margin) | (rows > self.high + margin)
        beyond &= ~encoder.categorical
        return beyond

    def _cluster(self, encoder: Encoder, rows: Array) -> Array:
        spread = rows[:, ~encoder.categorical].std(axis=0, dtype=np.float64)
        self.scale = np.ones(encoder.size)
        self.scale[: len(spread)] = 1 / np.where(spread > 0, spread, 1)
        points = self._points(encoder, rows)
        seeds = points[: int(np.clip(len(points) // REGION_ROWS, 1, MOST_REGIONS))]
        with warnings.catch_warnings(action="ignore"):  # Empty clusters are dropped below.
            centres, _ = kmeans2(points, seeds, iter=5, minit="matrix")
        sizes = np.bincount(vq(points, centres)[0], minlength=len(centres))
        self.centres = centres[sizes >= min(FEWEST_ROWS, sizes.max())]
        regions: Array
        regions, distances = vq(points, self.centres)
        self.radii = np.zeros(len(self.centres))
        np.maximum.at(self.radii, regions, distances)
        self.radii = np.maximum(self.radii, np.median(self.radii))
        return regions

    def _points(self, encoder: Encoder, rows: Array) -> Array:
        origin = encoder.vectors(self.low[None], np.float64)
        points: Array = (encoder.vectors(rows, np.float64) - origin) * self.scale
        if encoder.size <= MOST_COLUMNS:
            return points
        # A sum over neighbouring columns keeps the gist of a picture.
        edges = np.linspace(0, encoder.size, MOST_COLUMNS, endpoint=False).astype(int)
        return np.add.reduceat(points, edges, axis=1)
