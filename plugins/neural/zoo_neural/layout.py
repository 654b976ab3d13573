"""Where the layers of an MLP lie in a flat vector, and how they start."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng


class Layout:
    """Each layer's matrix, `(inputs, outputs)`, and then its bias."""

    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = tuple(widths)
        self.shapes = list(itertools.pairwise(widths))
        self.lengths = [n for rows, columns in self.shapes for n in (rows * columns, columns)]
        self.size = sum(self.lengths)
        self._edges = list(itertools.pairwise([0, *itertools.accumulate(self.lengths)]))

    def layers(self, flat: Array) -> tuple[list[Array], list[Array]]:
        """Views of the matrices and of the biases."""
        pieces = [flat[start:stop] for start, stop in self._edges]
        return [p.reshape(s) for p, s in zip(pieces[::2], self.shapes, strict=True)], pieces[1::2]

    def stacked_layers(self, members: Any) -> list[tuple[Any, Any]]:
        """Each layer's matrices and biases, for a tensor with a row for each member."""
        pieces = members.split(self.lengths, dim=1)
        layers = zip(pieces[::2], pieces[1::2], self.shapes, strict=True)
        return [(matrix.unflatten(1, shape), bias[:, None]) for matrix, bias, shape in layers]

    def initial(self, activation: str, output_gain: float, rng: Rng) -> Array:
        """Orthogonal matrices for tanh, and for ReLU uniform ones within 1 / √fan-in."""
        flat = np.zeros(self.size, np.float32)
        matrices, biases = self.layers(flat)
        for matrix, bias in zip(matrices, biases, strict=True):
            last = matrix is matrices[-1]
            if activation == "tanh":
                matrix[:] = _orthogonal(matrix.shape, rng) * (output_gain if last else np.sqrt(2))
            else:
                limit = (output_gain if last else 1.0) / np.sqrt(len(matrix))
                matrix[:] = rng.uniform(-limit, limit, matrix.shape)
                bias[:] = rng.uniform(-limit, limit, bias.shape)
        return flat


def _orthogonal(shape: tuple[int, ...], rng: Rng) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    tall: Array = q * np.sign(np.diag(r))
    return tall if tall.shape == shape else tall.T
