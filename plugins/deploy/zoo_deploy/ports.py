"""The inputs and outputs of an exported policy, in the user's own names, labels and units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zoo_core import InputError, Policy
from zoo_core.arrays import Array
from zoo_core.experience import Coverage
from zoo_core.spaces import MASK_KEY, Encoder, Labels, Leaf, is_missing, keep_to_states

NOT_WHOLE = "takes only whole numbers"


@dataclass(frozen=True)
class Port:
    """A named array with a first axis for the batch. It holds one or more values."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    labels: tuple[Any, ...] = ()
    rest: int | None = None
    """The position among the labels that any other label takes."""
    actions: tuple[Any, ...] = ()
    """For a mask or probabilities, the action that each entry is for."""
    stand_in: int | None = None
    """The position that any other label takes, where none were pooled."""
    takes_missing: bool = False
    """Whether a missing value is answered, if the format can give one in this type."""
    whole: bool = False
    """Whether its values are whole numbers, whatever type holds them."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return math.prod(self.shape)

    def describe(self) -> dict[str, Any]:
        """As JSON types."""
        about: dict[str, Any] = {"name": self.name, "type": self.dtype.name, "shape": [*self.shape]}
        if self.labels:
            unnamed = [
                at for at in range(len(self.labels)) if at == self.rest or self.labels[at] is None
            ]
            about["labels"] = np.delete(self.choices, unnamed).tolist()
        if self.other is not None:
            about["takes_other_labels"] = True
        if self.takes_missing and self.dtype.kind in "fU":
            about["takes_missing"] = True
        return about | ({"actions": list(self.actions)} if self.actions else {})

    @property
    def other(self) -> int | None:
        """The position that an unknown label takes, if it is answered."""
        return self.stand_in if self.rest is None else self.rest

    @property
    def missing(self) -> int | None:
        """The position that a missing label takes, if it is answered."""
        return self.labels.index(None) if None in self.labels else self.other

    @cached_property
    def choices(self) -> Array:
        """The labels in the port's type."""
        return self.write(np.array(self.labels, object))

    def write(self, values: Array) -> Array:
        """In the port's type, in which None is empty text or NaN."""
        if values.dtype == object and self.dtype.kind == "U":
            values = np.where(np.equal(values, np.array(None)), "", values)
        return values.astype(self.dtype)

    def read(self, values: Any) -> list[Array]:
        """A column for each number of a batch."""
        if self.whole:
            values = self._whole_numbers(np.asarray(values))
        if self.labels:
            own = dict(zip(self.choices.tolist(), self.labels, strict=True))
            if self.dtype.kind == "U" and not any(isinstance(each, str) for each in self.labels):
                # Text stands for long codes here. Any other text becomes a number that is no code.
                others = {each for each in values if isinstance(each, str) and not is_missing(each)}
                own = dict.fromkeys(others if self.other is not None else (), math.pi) | own
            return [np.array([own.get(value, value) for value in values], object)]
        return list(np.reshape(values, (len(values), self.width)).T)

    def _whole_numbers(self, values: Array) -> Array:
        """The same, if they are: a cast would cut 2.7 to 2, and a float rounds a long code."""
        if values.shape[1:] != self.shape:
            raise InputError(f"{self.name} has shape {values.shape[1:]}, not {self.shape}.")
        if values.dtype.kind in "OU":
            try:
                cells = [_number(each) for each in values.ravel().tolist()]
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.name} {NOT_WHOLE}: {error}.") from None
            values = np.array(cells).reshape(values.shape)
        if values.dtype.kind == "f":
            for value in values[(abs(values - np.trunc(values)) > 0) | (abs(values) > 2**53)][:1]:
                raise InputError(f"{self.name} {NOT_WHOLE}, exactly as they are, and is {value}.")
        return values


class Interface:
    """The ports of a policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        spaces, known = policy.spaces, policy.known_masks
        logged = policy.origin.get("dataset", {}).get("columns", {})
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        observations = _ports(spaces.observations, "observation", logged.get("obs"))
        self.observations = [self.add(port, self.inputs) for port in observations]
        self.mask: Port | None = None
        """Needed unless there are no masks, the observation has them, or every state's is known."""
        self.observed_masks = known.observed if known else None
        self.keeps_to_states = "dataset" not in policy.origin
        """As in training, an environment's number outside a table counts as the nearest."""
        unknown = known is not None and (known.table is None or not known.table.any(axis=1).all())
        if unknown and not self.observed_masks:
            self.mask = self.add(self.by_action(MASK_KEY, np.dtype(bool)), self.inputs)
        actions = _ports(spaces.actions.encoder, "action", logged.get("action"))
        self.actions = [self.add(port, self.outputs) for port in actions]
        self.memory: tuple[Port, Port] | None = None
        """The input, which is zeros at an episode's start; and the output, for the next call."""
        if policy.memory_size:
            port = Port("memory", np.dtype(np.float32), (policy.memory_size,))
            after = replace(port, name="next_memory")
            self.memory = self.add(port, self.inputs), self.add(after, self.outputs)
        outline = policy.origin.get("coverage")
        self.coverage = Coverage(**outline) if outline else None
        self.flag = self.add(Port("unfamiliar", np.dtype(bool)), self.outputs) if outline else None
        """As in `zoo predict`: whether the row is unlike the log's, or holds a stand-in."""

    def by_action(self, name: str, dtype: np.dtype[Any]) -> Port:
        """A port with an entry for each discrete action."""
        decoder = self.policy.spaces.actions
        actions = decoder.leaf.categories() if decoder.sort == "discrete" else []
        return Port(name, dtype, (decoder.n_actions,), actions=tuple(actions))

    def add(self, port: Port, side: list[Port]) -> Port:
        """Put a port among the inputs or outputs, with underscores if its name is taken."""
        while any(port.name == other.name for other in (*self.inputs, *self.outputs)):
            port = replace(port, name=port.name + "_")
        side.append(port)
        return port

    def describe(self) -> dict[str, Any]:
        """As JSON types."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        about = {side: [port.describe() for port in ports] for side, ports in sides.items()}
        return about | {key: value for key, value in self.policy.origin.items() if key == "wrap"}

    def act(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs for a batch of inputs."""
        policy, decoder = self.policy, self.policy.spaces.actions
        columns = [column for port in self.observations for column in port.read(inputs[port.name])]
        if len({len(inputs[port.name]) for port in self.inputs}) > 1:
            raise InputError("The inputs hold different numbers of observations.")
        rows = policy.spaces.observations.from_columns(columns)
        if self.keeps_to_states:
            keep_to_states(policy.spaces.observations, rows)
        masks: Array | None
        if self.mask is not None:
            masks = decoder.read_masks(inputs[self.mask.name], self.mask.name)
        else:
            masks = (self.observed_masks or policy.allowed)(rows)
        if masks is not None and decoder.dead_ends(masks).any():
            raise InputError(f"{MASK_KEY} allows no action")
        outputs = {}
        if self.memory is not None:
            before, after = self.memory
            memory = np.asarray(inputs[before.name], before.dtype)
            if memory.shape[1:] != before.shape or not np.isfinite(memory).all():
                raise InputError(
                    f"{before.name} takes {before.width} numbers for each observation: zeros at "
                    f"the start of an episode, and then the last {after.name}."
                )
            outputs[after.name] = memory = policy.remember(rows, memory)
            policy = policy.given(memory)
        outputs = spread(self.actions, decoder.to_columns(policy.act(rows, masks))) | outputs
        if self.coverage and self.flag:
            strange = self.coverage.regions(policy.spaces.observations, rows) < 0
            outputs[self.flag.name] = strange | _replaced(policy.spaces.observations, columns)
        return outputs

    def inputs_for(self, rows: Array, masks: Array | None = None) -> dict[str, Array]:
        """Rows as a batch of inputs. With no masks, every action is allowed."""
        inputs = spread(self.observations, self.policy.spaces.observations.to_columns(rows))
        if self.mask is not None:
            allowed = np.ones((len(rows), self.mask.width), bool)
            inputs[self.mask.name] = allowed if masks is None else masks
        if self.memory is not None:
            inputs[self.memory[0].name] = self.policy.initial_memory(len(rows))
        return inputs

    def example(self) -> dict[str, Array]:
        """A valid batch of one."""
        row = self.policy.spaces.observations.some_row()
        if self.observed_masks:
            row[:, self.observed_masks.columns] = 1
        return self.inputs_for(row)


def blocks(ports: Sequence[Port]) -> Iterator[tuple[Port, slice]]:
    """Each port with its columns."""
    start = 0
    for port in ports:
        yield port, slice(start, start := start + port.width)


def spread(ports: Sequence[Port], columns: Sequence[Array]) -> dict[str, Array]:
    """Columns, dealt out to the ports."""
    return {
        port.name: port.write(np.stack(columns[block], axis=1)).reshape(-1, *port.shape)
        for port, block in blocks(ports)
    }


def _number(value: Any) -> int | float:
    if is_missing(value):
        return math.nan
    exact = isinstance(value, int) or (isinstance(value, str) and value.lstrip("-").isdigit())
    return int(value) if exact else float(value)


def _replaced(encoder: Encoder, columns: Sequence[Array]) -> Array:
    """Which rows have a value for which the spaces have only a stand-in."""
    replaced = np.zeros(len(columns[0]), bool)
    for leaf, block in encoder.value_layout:
        if isinstance(space := leaf.space, Labels):
            replaced |= [
                each not in space.positions
                and (None not in space.labels if is_missing(each) else space.position(each) is None)
                for each in columns[block.start].tolist()
            ]
        elif leaf.stand_ins is not None:
            given = leaf.numbers(np.stack(columns[block], axis=1).reshape(-1, *leaf.shape))
            changed = leaf.admit(given) != given
            changed[:, leaf.optional] &= ~np.isnan(given[:, leaf.optional])
            replaced |= changed.any(axis=1)
    return replaced


def _ports(encoder: Encoder, role: str, logged: Sequence[str] | None) -> Iterator[Port]:
    """One for each column of the log that the policy learned from, or else for each leaf."""
    for leaf, block in encoder.value_layout:
        port = _unnamed_port(leaf)
        if logged and len(logged) == encoder.n_values:
            yield from (replace(port, name=name) for name in logged[block])
        else:
            named = leaf.path and isinstance(leaf.path[0], str) and leaf.path[0]
            name = ".".join(map(str, leaf.path if named else (role, *leaf.path)))
            yield replace(port, name=name, shape=leaf.shape)


def _unnamed_port(leaf: Leaf) -> Port:
    """Whole numbers that may be missing are floats, for the sake of NaN."""
    if isinstance(space := leaf.space, Labels):
        stand_in = None if leaf.stand_ins is None else int(leaf.stand_ins[0])
        dtype, labels = _label_type(space.labels), tuple(space.labels)
        port = Port("", dtype, labels=labels, rest=space.rest, stand_in=stand_in)
        whole = dtype.kind in "if" and all(isinstance(each, int | None) for each in labels)
        return replace(port, takes_missing=port.missing is not None, whole=whole)
    dtype = np.dtype(np.int64) if leaf.categorical else leaf.dtype
    dtype = np.dtype(np.float64) if len(leaf.optional) and leaf.integral else dtype
    return Port("", dtype, takes_missing=leaf.stand_ins is not None, whole=leaf.integral)


def _label_type(labels: list[Any]) -> np.dtype[Any]:
    """Numbers, if one type holds them all exactly, and otherwise text."""
    labels = [0.5 if label is None else label for label in labels]  # It needs a float's NaN.
    array = np.array(labels)
    return array.dtype if array.dtype.kind in "bif" and array.tolist() == labels else np.dtype(str)
