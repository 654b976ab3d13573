"""The inputs and outputs of an exported policy, in the user's own names, labels and units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zoo_core import InputError, Policy
from zoo_core.arrays import Array
from zoo_core.spaces import Encoder, Labels


@dataclass(frozen=True)
class Port:
    """A named array with a first axis for the batch. It holds one or more columns of the rows."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    labels: tuple[Any, ...] = ()

    @property
    def width(self) -> int:
        """The number of columns."""
        return math.prod(self.shape)

    def describe(self) -> dict[str, Any]:
        """As JSON types."""
        about = {"name": self.name, "type": self.dtype.name, "shape": list(self.shape)}
        return about | ({"labels": self.choices.tolist()} if self.labels else {})

    @cached_property
    def choices(self) -> Array:
        """The labels in one type: text, if any of them is."""
        return np.array(self.labels, self.dtype)

    def read(self, values: Any) -> list[Array]:
        """A column for each number of a batch."""
        if self.labels:
            own = dict(zip(self.choices.tolist(), self.labels, strict=True))
            return [np.array([own.get(value, value) for value in values], object)]
        return list(np.reshape(values, (len(values), self.width)).T)


class Interface:
    """The ports of a policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        spaces, known = policy.spaces, policy.known_masks
        logged = policy.origin.get("dataset", {}).get("columns", {})
        self.observations = list(_ports(spaces.observations, "observation", logged.get("obs")))
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.observations = [self.add(port, self.inputs) for port in self.observations]
        self.mask: Port | None = None
        """Needed unless training had no masks, or saw the mask of every state."""
        if known is not None and (known.table is None or not known.table.any(axis=1).all()):
            mask = Port("action_mask", np.dtype(bool), (spaces.actions.n_actions,))
            self.mask = self.add(mask, self.inputs)
        actions = _ports(Encoder(spaces.actions.space), "action", logged.get("action"))
        self.actions = [self.add(port, self.outputs) for port in actions]

    def add(self, port: Port, side: list[Port]) -> Port:
        """Put a port among the inputs or outputs, with underscores if its name is taken."""
        while any(port.name == other.name for other in (*self.inputs, *self.outputs)):
            port = replace(port, name=port.name + "_")
        side.append(port)
        return port

    def describe(self) -> dict[str, Any]:
        """As JSON types."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        return {side: [port.describe() for port in ports] for side, ports in sides.items()}

    def act(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs for a batch of inputs."""
        policy, decoder = self.policy, self.policy.spaces.actions
        columns = [column for port in self.observations for column in port.read(inputs[port.name])]
        if len({len(inputs[port.name]) for port in self.inputs}) > 1:
            raise InputError("The inputs hold different numbers of observations.")
        rows = policy.spaces.observations.from_columns(columns)
        if self.mask is None:
            masks = policy.allowed(rows)
        else:
            masks = np.array([decoder.encode_mask(mask) for mask in inputs[self.mask.name]])
        chosen = decoder.decode_batch(policy.act(rows, masks))
        return spread(self.actions, list(chosen.reshape(len(rows), decoder.width).T))

    def inputs_for(self, rows: Array, masks: Array | None = None) -> dict[str, Array]:
        """Rows as a batch of inputs. With no masks, every action is allowed."""
        inputs = spread(self.observations, self.policy.spaces.observations.to_columns(rows))
        if self.mask is not None:
            allowed = np.ones((len(rows), self.mask.width), bool)
            inputs[self.mask.name] = allowed if masks is None else masks
        return inputs

    def example(self) -> dict[str, Array]:
        """A valid batch of one."""
        encoder = self.policy.spaces.observations
        return self.inputs_for(encoder.some_row())


def blocks(ports: Sequence[Port]) -> Iterator[tuple[Port, slice]]:
    """Each port with its columns."""
    start = 0
    for port in ports:
        yield port, slice(start, start := start + port.width)


def spread(ports: Sequence[Port], columns: Sequence[Array]) -> dict[str, Array]:
    """Columns, dealt out to the ports."""
    return {
        port.name: np.stack(columns[block], axis=1).astype(port.dtype).reshape(-1, *port.shape)
        for port, block in blocks(ports)
    }


def _ports(encoder: Encoder, role: str, logged: Sequence[str] | None) -> Iterator[Port]:
    """One for each column of the log that the policy learned from, or else for each leaf."""
    for leaf, block in zip(encoder.leaves, encoder.blocks, strict=True):
        labels = tuple(leaf.space.labels) if isinstance(leaf.space, Labels) else ()
        dtype = (
            np.array(labels).dtype
            if labels
            else np.dtype(np.int64)
            if leaf.categorical
            else leaf.dtype
        )
        dtype = np.dtype(str) if dtype.kind == "U" else dtype
        if logged and len(logged) == encoder.width:
            yield from (Port(name, dtype, (), labels) for name in logged[block])
        else:
            named = leaf.path and isinstance(leaf.path[0], str) and leaf.path[0]
            name = ".".join(map(str, leaf.path if named else (role, *leaf.path)))
            yield Port(name, dtype, leaf.shape, labels)
