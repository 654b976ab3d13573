"""The settings that describe a network."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeAlias

import pydantic

from zoo_core import Settings, setting
from zoo_core.errors import did_you_mean
from zoo_core.spaces import Spaces

__all__ = [
    "Activation",
    "Hidden",
    "NetworkSettings",
    "ReluSettings",
    "activation_setting",
    "hidden_setting",
]

Hidden: TypeAlias = Annotated[tuple[pydantic.PositiveInt, ...], pydantic.Field(max_length=100)]
Activation: TypeAlias = Literal["tanh", "relu", "layer-norm-relu"]
BUILT_IN = ("auto", "mlp", "cnn")


def hidden_setting(*widths: int) -> Any:
    """The `hidden` field, for an algorithm with another default."""
    return setting(widths, "The widths of the hidden layers; [] is linear, or a table")


def activation_setting(default: Activation) -> Any:
    """The `activation` field, for an algorithm with another default."""
    return setting(default, "The nonlinearity of the hidden layers")


class NetworkSettings(Settings):
    """The shape of an algorithm's networks, and the path that trains them."""

    hidden: Hidden = hidden_setting(64, 64)
    activation: Activation = activation_setting("tanh")
    network: str | Callable[..., Any] = setting(
        "auto",
        "What comes before the hidden layers: mlp (nothing), cnn, auto (cnn for pictures), "
        "or path.py:name, which makes an nn.Module from the input's shape",
    )
    compiled: bool = setting(
        True, "Trace updates for the compiled loop; false runs them in eager torch"
    )

    @pydantic.field_validator("network", mode="before")
    @classmethod
    def _names_a_network(cls, value: object) -> object:
        if hasattr(value, "state_dict") and not isinstance(value, type):
            raise ValueError(
                "give the module's class, or a function that makes it from the input's shape: "
                "each network needs a module of its own"
            )
        if not callable(value) and value not in BUILT_IN and ":" not in str(value):
            hint = did_you_mean(str(value), BUILT_IN)
            raise ValueError(f"{value!r} is not {', '.join(BUILT_IN)} or path.py:name.{hint}")
        return value

    def as_first_released(self, spaces: Spaces) -> Self:
        """A picture within a Dict or Tuple was flattened."""
        flat = self.network == "auto" and not spaces.observations.image_shape
        changes = {"network": "mlp"} if flat and spaces.observations.pictures else {}
        return self.model_copy(update=changes)


class ReluSettings(NetworkSettings):
    """The same settings with wider layers and ReLU, which suit methods that replay."""

    hidden: Hidden = hidden_setting(128, 128)
    activation: Activation = activation_setting("relu")
