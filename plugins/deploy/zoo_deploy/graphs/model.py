"""The whole ONNX model: from the user's observations to the user's actions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from zoo_core.registry import core_version
from zoo_core.spaces import MASK_KEY, Decoder, Encoder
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
    """The encoder's rows. As in Python, a category must be known and a number finite."""
    encoder: Encoder = interface.policy.spaces.observations
    starts = np.concatenate([np.broadcast_to(leaf.start, leaf.width) for leaf in encoder.leaves])
    columns = []
    for port, block in blocks(interface.observations):
        values = Tensor(graph, port.name, port.dtype).reshape(port.width)
        if port.dtype.kind == "f":
            fault = f"{port.name} is not a finite number"
            values = values.astype(np.float64).within(-LARGEST, LARGEST, fault)
        if port.labels:
            values = _positions(values, port)
        if encoder.categorical[block].any():
            # The start goes first, since a float holds no code beyond 2**53.
            values = (values - starts[block]).astype(np.float64)
            values = values.within(0, encoder.high[block], f"{port.name} is outside its space")
        columns.append(values.astype(np.float64))
    rows = beside(columns)
    if interface.keeps_to_states and encoder.n_states is not None:
        return rows.clip(encoder.low, encoder.high)
    return rows


def _positions(labels: Tensor, port: Port) -> Tensor:
    """Of each label; -1 for an unknown one, unless others are pooled. Empty text is no label."""
    other = -1 if port.rest is None else port.rest
    choices, positions = port.choices, np.arange(len(port.labels))
    if port.dtype.kind == "U" and "" not in port.labels:
        choices, positions = np.append(choices, ""), np.append(positions, -1)
    hits = labels.equals(labels.graph.constant(choices))
    found: Tensor = hits.astype(np.float64) @ (positions - other)[:, None] + other
    return found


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
