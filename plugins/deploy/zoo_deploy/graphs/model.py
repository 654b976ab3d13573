"""The whole ONNX model: from the user's observations to the user's actions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from zoo_core.arrays import Array
from zoo_core.registry import core_version
from zoo_core.spaces import MASK_KEY, MISSING_TEXTS, Decoder, Encoder, Leaf
from zoo_deploy.graphs.builder import Graph, Tensor, beside, element_type
from zoo_deploy.graphs.kinds import refusal
from zoo_deploy.graphs.policies import decide
from zoo_deploy.graphs.rows import states
from zoo_deploy.ports import Interface, Port, blocks

OPSET = 19
"""The first that compares text."""
MOST_BYTES = 2 * 10**9
LARGEST = np.finfo(np.float64).max


def write_onnx(interface: Interface, path: Path) -> dict[str, Any]:
    """Write the model, and describe it."""
    policy, decoder = interface.policy, interface.policy.spaces.actions
    graph = Graph([port.name for port in (*interface.inputs, *interface.outputs)])
    rows = _encode(interface, graph)
    decision = decide(policy, rows, _masks(interface, rows))
    results = _decode(decision.actions, decoder, interface.actions)
    if decision.probabilities is not None:
        port = interface.by_action("probabilities", decision.probabilities.dtype)
        results[interface.add(port, interface.outputs).name] = decision.probabilities
    ends = [helper.make_node("Identity", [value.name], [name]) for name, value in results.items()]
    constants = list(graph.constants.values())
    if sum(len(each.raw_data) for each in constants) > MOST_BYTES:
        raise refusal("it is larger than the 2 GB that one ONNX file holds")
    sides = [list(map(_declare, ports)) for ports in (interface.inputs, interface.outputs)]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes + ends, "policy", *sides, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="zoo",
        producer_version=core_version(),
    )
    helper.set_model_props(model, {"ports": json.dumps(interface.describe())})
    onnx.checker.check_model(model, full_check=True)
    path.write_bytes(model.SerializeToString())
    return interface.describe()


def _declare(port: Port) -> Any:
    return helper.make_tensor_value_info(port.name, element_type(port.dtype), ["n", *port.shape])


def _encode(interface: Interface, graph: Graph) -> Tensor:
    """The encoder's rows. As in Python, what has no place or stand-in there is an error."""
    encoder: Encoder = interface.policy.spaces.observations
    ports, columns = blocks(interface.observations), list[Tensor]()
    for leaf, whole in encoder.value_layout:
        gaps = []
        for port, block in ports:
            given = Tensor(graph, port.name, port.dtype).reshape(port.width)
            at = slice(block.start - whole.start, block.stop - whole.start)
            columns.append(
                _positions(given, port) if port.labels else _numbers(given, port, leaf, at)
            )
            gaps += [_is_nan(given)] if len(leaf.optional) else []
            if block.stop == whole.stop:
                break
        columns += [beside(gaps).columns(leaf.optional)] if gaps else []
    rows = beside(columns)
    if interface.keeps_to_states and encoder.n_states is not None:
        return rows.clip(encoder.low, encoder.high)
    return rows


def _is_nan(values: Tensor) -> Tensor:
    return values.equals(values).apply("Not")


def _finite(values: Tensor, port: Port, stand_ins: Array | None) -> Tensor:
    values = values.astype(np.float64)
    if stand_ins is not None:
        values = _is_nan(values).where(values.graph.constant(stand_ins, np.float64), values)
    return values.within(-LARGEST, LARGEST, f"{port.name} is not a finite number")


def _numbers(values: Tensor, port: Port, leaf: Leaf, at: slice) -> Tensor:
    """`Leaf.encode_batch`, for the values `at` these positions."""
    stand_ins = None if leaf.stand_ins is None else leaf.stand_ins[at]
    low, high = leaf.low[at], leaf.high[at]
    if port.dtype.kind == "f":
        values = _finite(values, port, stand_ins)
    if not leaf.categorical:
        values = values.astype(np.float64)
        return (
            values.apply("Round").clip(low, high)
            if stand_ins is not None and leaf.integral
            else values
        )
    # The start goes first, since a float holds no code beyond 2**53.
    values = (values - np.broadcast_to(leaf.start, leaf.width)[at]).astype(np.float64)
    if stand_ins is not None:
        return values.equals(values.clip(low, high)).where(values, stand_ins)
    return values.within(low, high, f"{port.name} is outside its space")


def _positions(labels: Tensor, port: Port) -> Tensor:
    """`Labels.position`, of each label."""
    other, missing = (-1 if at is None else at for at in (port.other, port.missing))
    known = {label: at for at, label in enumerate(port.choices.tolist())}
    if port.dtype.kind == "U":
        known = dict.fromkeys(MISSING_TEXTS, missing) | known
    hits = labels.equals(labels.graph.constant(list(known), port.dtype))
    found: Tensor = hits.astype(np.float64) @ (np.array([*known.values()]) - other)[:, None] + other
    if port.dtype.kind == "f":
        found = (
            _is_nan(labels).apply("Not").where(found, missing)
            + _finite(labels, port, np.zeros(1)) * 0
        )
    return found.within(0, len(port.labels), f"{port.name} is outside its space")


def _masks(interface: Interface, rows: Tensor) -> Tensor | None:
    known, port = interface.policy.known_masks, interface.mask
    decoder = interface.policy.spaces.actions
    if port is not None:
        given = Tensor(rows.graph, port.name, port.dtype).astype(np.float64)
    elif observed := interface.observed_masks:
        given = _observed(rows.columns(observed.columns), len(observed.columns), decoder)
    elif known is not None and known.table is not None:
        return states(known.encoder, rows).reshape().look_up(known.table)
    else:
        return None
    choices, fault = map(given.columns, decoder.blocks), f"{MASK_KEY} allows no action"
    return beside([each * each.sum().within(1, LARGEST, fault) for each in choices]) > 0


def _observed(entries: Tensor, count: int, decoder: Decoder) -> Tensor:
    """`Decoder.read_masks`. A MultiBinary action has 0, 1 or 2 (free) for each of its bits."""
    by_bit = count != decoder.n_actions
    fault = f"{MASK_KEY} holds a value that is no mask"
    entries = entries.within(0, 2 if by_bit else 1, fault)
    entries += (entries - entries.apply("Round")).within(0, 0, fault)
    if not by_bit:
        return entries
    return entries.look_up(np.array([[1.0, 0], [0, 1], [1, 1]])).reshape(decoder.n_actions)


def _decode(actions: Tensor, decoder: Decoder, ports: list[Port]) -> dict[str, Tensor]:
    leaf = decoder.leaf
    if decoder.continuous:
        actions = actions.astype(np.float64) * decoder.radius + decoder.centre
        actions = (actions.apply("Round") if leaf.integral else actions).clip(leaf.low, leaf.high)
    else:
        actions += leaf.start
    results = {}
    for port, block in blocks(ports):
        values = actions.columns(block).reshape(*port.shape)
        results[port.name] = (
            values.look_up(port.choices) if port.labels else values.astype(port.dtype)
        )
    return results
