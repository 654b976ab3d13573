"""An MLP in a flat vector: where its layers lie, how they start, and their module."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.arrays import Array, Rng
from zoo_core.functions import MLP

__all__ = ["Layers", "Layout"]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "layer-norm-relu": lambda units: torch.layer_norm(units, units.shape[-1:]).relu(),
}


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


class Layers(nn.Module):
    """The MLP of a layout, whose parameters are in the order of its flat vector."""

    varying: Tensor | None
    """Ones for the outputs that depend on the input, unless all do."""
    mix: Tensor | None

    def __init__(self, layout: Layout, flat: Array) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[layout.activation]
        for at, (matrix, bias) in enumerate(zip(*layout.views(flat), strict=True)):
            self.register_parameter(f"matrix{at}", nn.Parameter(torch.tensor(matrix)))
            self.register_parameter(f"bias{at}", nn.Parameter(torch.tensor(bias)))
        varying = np.arange(layout.widths[-1]) < (layout.varying or 0)
        for name, fixed in (("varying", varying if layout.varying else None), ("mix", layout.mix)):
            tensor = None if fixed is None else torch.tensor(fixed, dtype=torch.float32)
            self.register_buffer(name, tensor, persistent=False)

    def flat(self) -> Array:
        """A copy of the parameters."""
        parameters = cast(Iterable[Tensor], self._parameters.values())
        return np.concatenate([each.numpy(force=True) for each in parameters], axis=None)

    def first(self, units: Tensor) -> Tensor:
        """Through the first hidden layer, if there is one."""
        matrix, bias, *later = cast(Iterable[Tensor], self._parameters.values())
        return self.activation(torch.addmm(bias, units, matrix)) if later else units

    def forward(self, units: Tensor, after_first: bool = False) -> Tensor:
        """From `(n, inputs)`, or from what `first` gave, to `(n, outputs)`."""
        *hidden, matrix, bias = cast(Iterable[Tensor], self._parameters.values())
        hidden = hidden[2 * after_first :]
        for lower_matrix, lower_bias in zip(hidden[::2], hidden[1::2], strict=True):
            units = self.activation(torch.addmm(lower_bias, units, lower_matrix))
        outputs = torch.addmm(
            bias, units, matrix if self.varying is None else matrix * self.varying
        )
        return outputs if self.mix is None else outputs @ self.mix


def _orthogonal(shape: tuple[int, ...], rng: Rng) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
    tall: Array = q * np.sign(np.diag(r))
    return tall if tall.shape == shape else tall.T
