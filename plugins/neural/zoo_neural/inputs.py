"""From the rows of an encoder to the input of a network."""

from dataclasses import replace

import numpy as np

from zoo_core import Stateful
from zoo_core.arrays import Array, require_memory
from zoo_core.functions import MLP, Function
from zoo_core.spaces import Encoder

__all__ = ["Inputs"]

CLIP = 10.0
"""Normalised inputs stay within this many standard deviations."""


class Inputs(Stateful):
    """Gives float32 vectors of length `size`. Several networks may share one.

    `refresh` applies what `observe` has measured: the moments of each number, or the range of each
    channel of a bounded picture. Until then that is scaled by its bounds, and other numbers are
    left alone. One-hot columns never change. Features that can be `fitted` are, once.
    """

    remembers = ("count", "mean", "variance", "ranges", "reader", "features", "adapts")

    def __init__(self, encoder: Encoder, features: Function | None = None) -> None:
        self.encoder = encoder
        self.features = features
        self.reader = MLP(encoder, [], [])
        """The normalisation in force, as a network with no layers."""
        self._numeric = ~encoder.categorical
        self.ranges: Array | None = None
        """The least and the most of each channel of the pictures."""
        self._bounded = [(p, at) for p, at in encoder.pictures if np.isfinite(p.high - p.low).all()]
        if self._bounded:
            shift, scale = np.zeros(encoder.size), np.ones(encoder.size)
            for picture, at in self._bounded:
                span = picture.high - picture.low
                shift[at], scale[at] = picture.low, 1 / np.where(span > 0, span, 1)
            self.reader = replace(self.reader, shift=shift, scale=scale)
        self.adapts = features is not None or bool(self._numeric.any())
        """Whether what `observe` sees can still change how observations are read."""
        self.count = 0
        self.mean: Array = np.zeros(self._numeric.sum() - sum(p.width for p, _ in self._bounded))
        self.variance: Array = np.zeros_like(self.mean)
        self.size: int = encoder.size if features is None else features(encoder.some_row()).shape[1]

    def __call__(self, observations: Array) -> Array:
        """The inputs for some rows."""
        if self.features is not None:
            return np.asarray(self.features(observations), np.float32)
        return self.reader.inputs(observations)

    @property
    def features_unscaled(self) -> bool:
        """Whether the next rows given to `observe` will fix the range of the features."""
        return self.adapts and getattr(self.features, "adaptive", False)

    def require_room(self, count: int) -> None:
        """Refuse if this many inputs, and the copies that make them, would not fit the memory."""
        require_memory(16 * count * self.size, f"{count:,} inputs of {self.size:,} numbers each")

    def observe(self, observations: Array) -> None:
        """Take in more rows. Only `refresh` puts them to use."""
        self.count += len(observations)
        if self.adapts and self.features is not None:
            self.adapts = False
            if hasattr(self.features, "fitted"):
                self.features = self.features.fitted(observations)
        if self.adapts and self._pictures:
            self._widen_ranges(observations)
        if self.adapts and len(self.mean):
            self._move_moments(observations)

    @property
    def _pictures(self) -> list[tuple[Encoder, slice]]:
        """Those that are scaled by their ranges. Version 1 kept the moments of those in a Dict."""
        return self._bounded if len(self.mean) < self._numeric.sum() else []

    @property
    def _standardised(self) -> Array:
        """The entries of a vector that have moments."""
        kept = np.ones(self._numeric.sum(), bool)
        for _, at in self._pictures:
            kept[at] = False
        return np.flatnonzero(kept)

    def _widen_ranges(self, observations: Array) -> None:
        ends = np.stack([observations.min(0), observations.max(0)])[:, self._numeric]
        maps = [picture.channels_first(ends[:, at]) for picture, at in self._pictures]
        low = np.concatenate([each[0].min(axis=(1, 2)) for each in maps], dtype=np.float64)
        high = np.concatenate([each[1].max(axis=(1, 2)) for each in maps], dtype=np.float64)
        if self.ranges is not None:
            low, high = np.minimum(low, self.ranges[:, 0]), np.maximum(high, self.ranges[:, 1])
        self.ranges = np.column_stack([low, high])

    def _move_moments(self, observations: Array) -> None:
        """Chan et al. (1979)."""
        numbers = observations[:, np.flatnonzero(self._numeric)[self._standardised]].astype(
            np.float64
        )
        share, gap = len(numbers) / self.count, numbers.mean(axis=0) - self.mean
        self.mean = self.mean + share * gap
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * numbers.var(axis=0)

    def refresh(self) -> None:
        """Normalise by the rows so far. What has not varied is only centred."""
        if self.count == 0 or not self.adapts:
            return
        shift, scale = np.zeros(self.size), np.ones(self.size)
        groups, ranges = [(self._standardised, self.mean, np.sqrt(self.variance))], self.ranges
        for picture, at in self._pictures:
            assert ranges is not None
            own, ranges = np.split(ranges, [len(picture.pixels)])
            low, high = own.T[..., None, None]
            groups.append((at.start + picture.pixels, low, high - low))
        for columns, centre, spread in groups:
            shift[columns] = centre
            scale[columns] /= np.where(spread > 1e-12 * abs(centre), spread, 1)
        self.reader = replace(self.reader, shift=shift, scale=scale, clip=CLIP)

    def adopt(self, saved: Function) -> bool:
        """From now on, read observations exactly as a saved MLP, or saved features, do."""
        if self.features is not None and type(saved) is type(self.features):
            self.features = saved
        elif self.features is None and isinstance(saved, MLP) and saved.encoder == self.encoder:
            self.reader = replace(saved, weights=[], biases=[])
        else:
            return False
        self.adapts = False
        return True
