"""ReBRAC (Tarasov et al. 2023): a deeper TD3+BC, with a penalty in the critics' targets."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo_core import DatasetSource, Range, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_neural.replay import Sample
from zoo_neural.settings import Activation, Hidden, activation_setting, hidden_setting
from zoo_pessimistic.td3_bc import TD3BC, TD3BCSettings


class ReBRACSettings(TD3BCSettings):
    """Deeper networks, LayerNorm in the critics alone, and a penalty of their own."""

    hidden: Hidden = hidden_setting(96, 96, 96)
    activation: Activation = activation_setting("relu")
    q_weight: float | None = setting(
        None, "The paper's 1 / β₁, for its λ = 1 / (2 β₁ mean|Q|) in place of boldness", ge=0
    )
    critic_activation: Activation = setting(
        "layer-norm-relu", "The nonlinearity of the critics; activation is the actor's"
    )
    critic_penalty: float = setting(
        0.003,
        "β₂, the cost in a target of the squared distance from the log's next action",
        ge=0,
        search=Range(1e-4, 0.1, log=True),
    )

    def of_critics(self) -> Self:
        """LayerNorm bounds the values of actions that the log lacks."""
        return self.model_copy(update={"activation": self.critic_activation})


class ReBRAC(TD3BC):
    """Q fits r + γ (Q(s', a') - β₂ |a' - â'|²), where the log took â' in s'."""

    settings_class = ReBRACSettings
    settings: ReBRACSettings

    def __init__(self, settings: ReBRACSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.replay.next_actions = next_actions(self.replay.data)

    def value_of_next(self, batch: Sample, actions: Tensor) -> Tensor:
        """Where the log has no next action, there is no penalty."""
        distances = (actions - batch.next_actions).square().sum(1)
        penalties = self.settings.critic_penalty * torch.where(distances.isnan(), 0, distances)
        return super().value_of_next(batch, actions) - penalties

    def paper_values(self, states: Tensor, actions: Tensor) -> Tensor:
        """Q / mean|Q|, of the lesser critic."""
        return self.relative(self.q.values(states, actions))


def next_actions(steps: Transitions) -> Array:
    """The action that a log took in each next state, or NaN if it never acted there.

    Where a record stops, any row may hold that state, as in a log of shuffled transitions.
    """
    states, successors = _whole_rows(steps.observations), _whole_rows(steps.next_observations)
    rows = np.minimum(np.arange(len(steps)) + 1, len(steps) - 1)
    if (lost := (states[rows] != successors) & ~steps.terminated).any():
        order = states.argsort(kind="stable")
        rows[lost] = order.take(states.searchsorted(successors[lost], sorter=order), mode="clip")
    found = (states[rows] == successors) & ~steps.terminated
    return np.where(found[:, None], steps.actions[rows], np.float32("nan"))


def _whole_rows(observations: Array) -> Array:
    """Each row as one value, which can be compared and sorted."""
    rows = np.ascontiguousarray(observations)
    return rows.view(f"V{rows[0].nbytes}")[:, 0]
