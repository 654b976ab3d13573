"""The whole ONNX model: from the user's observations to the user's actions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from zoo_core.registry import core_version
from zoo_core.spaces import Decoder, Encoder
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
        chances = Port("probabilities", decision.probabilities.dtype, (decoder.n_actions,))
        results[interface.add(chances, interface.outputs).name] = decision.probabilities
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
        if port.labels:
            hits = values.equals(graph.constant(port.choices)).astype(np.float64)
            values = hits @ np.arange(1, len(port.labels) + 1)[:, None] - 1
        values, fault = values.astype(np.float64), f"{port.name} is outside its space"
        if encoder.categorical[block].any():
            values = (values - starts[block]).within(0, encoder.high[block], fault)
        elif port.dtype.kind == "f":
            values = values.within(-LARGEST, LARGEST, f"{port.name} is not a finite number")
        columns.append(values)
    return beside(columns)


def _masks(interface: Interface, rows: Tensor) -> Tensor | None:
    known, port = interface.policy.known_masks, interface.mask
    if port is not None:
        given = Tensor(rows.graph, port.name, port.dtype).astype(np.float64)
        checked = []
        for block in map(given.columns, interface.policy.spaces.actions.blocks):
            checked.append(block * block.sum().within(1, LARGEST, f"{port.name} allows no action"))
        return beside(checked) > 0
    if known is None or known.table is None:
        return None
    return states(known.encoder, rows).reshape().look_up(known.table)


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
