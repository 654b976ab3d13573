"""From the rows of an encoder to the input of a network."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from zoo_core.arrays import Array, require_memory
from zoo_core.functions import MLP, Function
from zoo_core.parts import Stateful
from zoo_core.spaces import Encoder

CLIP = 10.0
"""Normalised inputs stay within this many standard deviations."""


@runtime_checkable
class Scalable(Protocol):
    """Features that can take their range from data."""

    def fitted(self, rows: Array) -> Function:
        """The same features, scaled to where these rows lie."""


class Inputs(Stateful):
    """Gives float32 vectors of length `size`. Several networks may share one.

    Bounded pictures are scaled from 0 to 1. Other numbers are left alone until `refresh` takes up
    the moments of what `observe` has seen. One-hot columns are never normalised. Features are
    scaled once, to the first rows that `observe` sees.
    """

    remembers = ("count", "mean", "variance", "reader", "features", "adapts")

    def __init__(self, encoder: Encoder, features: Function | None = None) -> None:
        self.encoder = encoder
        self.features = features
        self.reader = MLP(encoder, [], [])
        """The normalisation in force, as a network with no layers."""
        self._numeric = ~encoder.categorical
        span = encoder.high - encoder.low
        picture = encoder.image_shape is not None and bool(np.isfinite(span).all())
        if picture:
            scale = 1 / np.where(span > 0, span, 1)
            self.reader = replace(self.reader, shift=encoder.low, scale=scale)
        self.adapts = features is not None or (not picture and bool(self._numeric.any()))
        """Whether what `observe` sees can still change how observations are read."""
        self.count = 0
        self.mean: Array = np.zeros(self._numeric.sum() if self.adapts else 0)
        self.variance: Array = np.zeros_like(self.mean)
        any_row = np.clip(0, encoder.low, encoder.high).astype(encoder.dtype)[None]
        self.size: int = encoder.size if features is None else features(any_row).shape[1]

    def __call__(self, observations: Array) -> Array:
        """The inputs for some rows."""
        if self.features is None:
            return self.reader.inputs(observations)
        return np.asarray(self.features(observations), np.float32)

    def require_room(self, count: int) -> None:
        """Refuse if this many inputs, and the copies that make them, would not fit the memory."""
        require_memory(16 * count * self.size, f"{count:,} inputs of {self.size:,} numbers each")

    def observe(self, observations: Array) -> None:
        """Add rows to the running moments (Chan et al. 1979). Only `refresh` puts them to use."""
        self.count += len(observations)
        if self.adapts and self.features is not None:
            self.adapts = False
            if isinstance(self.features, Scalable):
                self.features = self.features.fitted(observations)
        if not self.adapts:
            return
        numbers = observations[:, self._numeric].astype(np.float64)
        share, gap = len(numbers) / self.count, numbers.mean(axis=0) - self.mean
        self.mean = self.mean + share * gap
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * numbers.var(axis=0)

    def refresh(self) -> None:
        """Normalise by the moments so far. A column that has not varied is only centred."""
        if self.count == 0 or not self.adapts:
            return
        deviation = np.sqrt(self.variance)
        shift, scale = np.zeros(self.size), np.ones(self.size)
        shift[: len(self.mean)] = self.mean
        scale[: len(self.mean)] /= np.where(deviation > 1e-12 * abs(self.mean), deviation, 1)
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
