"""An MLP in a flat vector: where its layers lie, how they start, and their definition in torch."""

import itertools
from collections.abc import Sequence

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.functions import MLP
from zoo_neural.losses import Tensor

__all__ = ["Layout"]


class Layout:
    """Each layer's matrix, `(inputs, outputs)`, then its bias. `Network` explains the options."""

    def __init__(
        self, widths: Sequence[int], activation: str, constants: int = 0, dueling: bool = False
    ) -> None:
        *lower, outputs = widths
        self.widths = (*lower, outputs + dueling)
        self.activation = activation
        self.varying = outputs - constants if constants else None
        """Where the outputs that depend on the input stop."""
        self.mix: Array | None = None
        """A fixed matrix after the last layer."""
        if dueling:
            self.mix = np.vstack([np.ones(outputs), np.eye(outputs) - 1 / outputs], dtype="f4")
        self._shapes = list(itertools.pairwise(self.widths))
        self._lengths = [n for rows, columns in self._shapes for n in (rows * columns, columns)]
        self._edges = list(itertools.pairwise([0, *itertools.accumulate(self._lengths)]))
        self.size = sum(self._lengths)

    def views(self, flat: Array) -> tuple[list[Array], list[Array]]:
        """The matrices and the biases, in the memory of `flat`."""
        pieces = [flat[start:stop] for start, stop in self._edges]
        return [p.reshape(s) for p, s in zip(pieces[::2], self._shapes, strict=True)], pieces[1::2]

    def plain(self, flat: Array) -> tuple[list[Array], list[Array]]:
        """The layers of an ordinary MLP that gives the same outputs."""
        matrices, biases = self.views(flat)
        if self.mix is not None:
            matrices[-1], biases[-1] = matrices[-1] @ self.mix, biases[-1] @ self.mix
        return matrices, biases

    def fill(self, flat: Array, saved: MLP, scale: float) -> bool:
        """Make the varying outputs those of `saved / scale`, if it has this shape."""
        *hidden, last = self.plain(flat)[0]
        shapes = [matrix.shape for matrix in (*hidden, last[:, : self.varying])]
        if [matrix.shape for matrix in saved.weights] != shapes:
            return False
        if hidden and saved.activation != self.activation:
            return False
        for own, theirs in zip(self.views(flat), (saved.weights, saved.biases), strict=True):
            for layer, taken in zip(own[:-1], theirs, strict=False):
                layer[:] = taken
            top = theirs[-1] if self.mix is None else theirs[-1] @ np.linalg.pinv(self.mix)
            own[-1][..., : self.varying] = top / scale
        return True

    def hold_constants(self, flat: Array) -> Array:
        """Zero what would make the constant outputs depend on the input."""
        if self.varying is not None:
            flat[slice(*self._edges[-2])].reshape(self._shapes[-1])[:, self.varying :] = 0
        return flat

    def initial(self, output_gain: float, rng: Rng) -> Array:
        """Orthogonal matrices for tanh, and for ReLU uniform ones within 1 / √fan-in."""
        flat = np.zeros(self.size, np.float32)
        matrices, biases = self.views(flat)
        for matrix, bias in zip(matrices, biases, strict=True):
            last = matrix is matrices[-1]
            if self.activation == "tanh":
                matrix[:] = _orthogonal(matrix.shape, rng) * (output_gain if last else np.sqrt(2))
            else:
                limit = (output_gain if last else 1.0) / np.sqrt(len(matrix))
                matrix[:] = rng.uniform(-limit, limit, matrix.shape)
                bias[:] = rng.uniform(-limit, limit, bias.shape)
        return self.hold_constants(flat)

    def definition(self, members: Tensor, inputs: Tensor) -> Tensor:
        """Outputs of shape `(members, n, outputs)`, from a row of weights for each member."""
        import torch

        pieces = torch.split(members, self._lengths, dim=1)
        *hidden, (matrix, bias) = [
            (flat.view(-1, *shape), bias[:, None])
            for flat, bias, shape in zip(pieces[::2], pieces[1::2], self._shapes, strict=True)
        ]
        units = inputs.expand(len(members), -1, -1)
        for lower_matrix, lower_bias in hidden:
            units = torch.baddbmm(lower_bias, units, lower_matrix)
            units = units.tanh_() if self.activation == "tanh" else units.relu_()
        if self.varying is not None:
            matrix = matrix * (torch.arange(self.widths[-1], device=units.device) < self.varying)
        outputs = torch.baddbmm(bias, units, matrix)
        return outputs if self.mix is None else outputs @ outputs.new_tensor(self.mix)


def _orthogonal(shape: tuple[int, ...], rng: Rng) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    tall: Array = q * np.sign(np.diag(r))
    return tall if tall.shape == shape else tall.T
