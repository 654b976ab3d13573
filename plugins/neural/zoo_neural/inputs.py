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
        span = encoder.high - encoder.low
        self.ranges: Array | None = None
        """The least and the most of each channel of a picture."""
        self._picture = encoder.image_shape is not None and bool(np.isfinite(span).all())
        if self._picture:
            scale = 1 / np.where(span > 0, span, 1)
            self.reader = replace(self.reader, shift=encoder.low, scale=scale)
        self.adapts = features is not None or bool(self._numeric.any())
        """Whether what `observe` sees can still change how observations are read."""
        self.count = 0
        self.mean: Array = np.zeros(0 if self._picture else self._numeric.sum())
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
        if self.adapts and self._picture:
            self._widen_ranges(observations)
        elif self.adapts:
            self._move_moments(observations)

    def _widen_ranges(self, observations: Array) -> None:
        extremes = self.encoder.channels_first(np.stack([observations.min(0), observations.max(0)]))
        bounds = extremes.swapaxes(0, 1).reshape(extremes.shape[1], -1).astype(np.float64)
        bounds = bounds if self.ranges is None else np.hstack([bounds, self.ranges])
        self.ranges = np.column_stack([bounds.min(axis=1), bounds.max(axis=1)])

    def _move_moments(self, observations: Array) -> None:
        """Chan et al. (1979)."""
        numbers = observations[:, self._numeric].astype(np.float64)
        share, gap = len(numbers) / self.count, numbers.mean(axis=0) - self.mean
        self.mean = self.mean + share * gap
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * numbers.var(axis=0)

    def refresh(self) -> None:
        """Normalise by the rows so far. What has not varied is only centred."""
        if self.count == 0 or not self.adapts:
            return
        shift, scale = np.zeros(self.size), np.ones(self.size)
        if self.ranges is None:
            columns, centre, spread = np.arange(len(self.mean)), self.mean, np.sqrt(self.variance)
        else:
            low, high = self.ranges.T[..., None, None]
            columns, centre, spread = self.encoder.pixels, low, high - low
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
