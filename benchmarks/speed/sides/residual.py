"""The module that docs/networks.md shows."""

from torch import Tensor, nn


class Residual(nn.Module):
    """One block, with layer normalisation."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.first = nn.Linear(shape[0], 32)
        self.block = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU())

    def forward(self, inputs: Tensor) -> Tensor:
        """The units, plus what the block makes of them."""
        units: Tensor = self.first(inputs)
        return units.add(self.block(units))
