"""A critic that shares the actor's convolutions."""

from dataclasses import replace

from torch import Tensor

from zoo_core.arrays import Rng
from zoo_core.functions import Function
from zoo_neural.functions import LayersOver
from zoo_neural.network import Body, Network
from zoo_neural.settings import NetworkSettings

__all__ = ["SharedCritic"]


class SharedCritic(Network):
    """V(s) from the actor's `body`: its convolutions, and the hidden layer that reads them.

    Its `parameters` are only its own. To train the body too, give it `actor.body(inputs)`.
    """

    def __init__(self, settings: NetworkSettings, actor: Network, rng: Rng) -> None:
        own = settings.model_copy(update={"hidden": settings.hidden[1:], "network": "mlp"})
        width = actor.layout.widths[bool(settings.hidden)]
        super().__init__(own, actor.inputs, 1, rng, actor.device, output_gain=0.1, below=width)
        self._actor = (actor,)  # In a tuple, so that torch does not take it for a submodule.

    @staticmethod
    def suits(actor: object) -> bool:
        """Whether this actor has zoo's own convolutions."""
        return type(actor) is Network and actor.trunk is not None and actor.trunk.code is None

    def forward(
        self, inputs: Tensor | Body, actions: Tensor | None = None, member: int | None = None
    ) -> Tensor:
        """The values."""
        body = inputs if isinstance(inputs, Body) else self._actor[0].body(inputs)
        return super().forward(body.units)

    def function(self, scale: float = 1.0, shift: float = 0.0, member: int = 0) -> Function:
        """A frozen copy of the actor's body, with its own layers on top."""
        actor, (matrices, biases) = self._actor[0].function(), self._plain(scale, shift, 0)
        assert isinstance(actor, LayersOver)
        layers = actor.layers
        weights, biases = layers.weights[:-1][:1] + matrices, layers.biases[:-1][:1] + biases
        return replace(actor, layers=replace(layers, weights=weights, biases=biases))
