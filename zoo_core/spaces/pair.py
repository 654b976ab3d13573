"""The observations and the actions of one problem."""

from dataclasses import dataclass
from typing import Any

from gymnasium import Space

from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.encoder import Encoder
from zoo_core.storage.parts import Part


@dataclass(frozen=True)
class Spaces(Part):
    """What a policy sees and what it may do."""

    kind = "spaces"

    observations: Encoder
    actions: Decoder

    @classmethod
    def of(cls, observation_space: Space[Any], action_space: Space[Any]) -> "Spaces":
        """From Gymnasium spaces."""
        return cls(Encoder(observation_space), Decoder(action_space))

    @property
    def halves(self) -> tuple["Spaces", "Spaces"]:
        """For mixed actions: the same observations with the choices, and with the amounts."""
        encoder, decoder = self.observations, self.actions
        return Spaces(encoder, decoder.choices), Spaces(encoder, decoder.amounts)

    def __str__(self) -> str:
        return f"observations {self.observations}, actions {self.actions}"
