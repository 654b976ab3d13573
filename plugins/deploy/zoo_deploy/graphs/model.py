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
from zoo_deploy.graphs.coverage import unfamiliar
from zoo_deploy.graphs.kinds import refusal
from zoo_deploy.graphs.memory import remember
from zoo_deploy.graphs.policies import decide
from zoo_deploy.graphs.rows import states
from zoo_deploy.ports import NOT_WHOLE, Interface, Port, blocks

OPSET = 19
"""The first that compares text."""
MOST_BYTES = 2 * 10**9
LARGEST = np.finfo(np.float64).max


def write_onnx(interface: Interface, path: Path) -> dict[str, Any]:
    """Write the model, and describe it."""
    policy, decoder = interface.policy, interface.policy.spaces.actions
    graph = Graph([port.name for port in (*interface.inputs, *interface.outputs)])
    rows, replaced = _encode(interface, graph)
    masks, results = _masks(interface, rows), {}
    if interface.memory is None:
        decision = decide(policy, rows, masks)
    else:
        before, after = interface.memory
        memory = remember(policy, rows, Tensor(graph, before.name, before.dtype))
        decision = decide(policy.head, memory.astype(np.float64), masks)  # type: ignore[attr-defined]
        results[after.name] = memory
    results |= _decode(decision.actions, decoder, interface.actions)
    if decision.probabilities is not None:
        port = interface.by_action("probabilities", decision.probabilities.dtype)
        results[interface.add(port, interface.outputs).name] = decision.probabilities
    if interface.coverage and interface.flag:
        interface.outputs.sort(key=lambda port: port is interface.flag)  # It comes last.
        strange = unfamiliar(interface.coverage, policy.spaces.observations, rows)
        results[interface.flag.name] = beside([strange, *replaced]).any().reshape()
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


def _encode(interface: Interface, graph: Graph) -> tuple[Tensor, list[Tensor]]:
    """The encoder's rows, and where they hold stand-ins. What has none is an error."""
    encoder: Encoder = interface.policy.spaces.observations
    ports, columns, replaced = blocks(interface.observations), list[Tensor](), list[Tensor]()
    for leaf, whole in encoder.value_layout:
        gaps = []
        for port, block in ports:
            given = Tensor(graph, port.name, port.dtype).reshape(port.width)
            at = slice(block.start - whole.start, block.stop - whole.start)
            if port.whole and port.dtype.kind == "f":
                known = _finite(given, port, np.zeros(port.width))
                given += (known - known.apply("Round")).within(0, 0, f"{port.name} {NOT_WHOLE}")
            found = _positions(given, port) if port.labels else _numbers(given, port, leaf, at)
            columns.append(found[0])
            replaced.append(found[1])
            gaps += [_is_nan(given)] if len(leaf.optional) else []
            if block.stop == whole.stop:
                break
        columns += [beside(gaps).columns(leaf.optional)] if gaps else []
    rows = beside(columns)
    if interface.keeps_to_states and encoder.n_states is not None:
        rows = rows.clip(encoder.low, encoder.high)
    return rows, replaced


def _is_nan(values: Tensor) -> Tensor:
    return values.equals(values).apply("Not")


def _finite(values: Tensor, port: Port, stand_ins: Array | None) -> Tensor:
    values = values.astype(np.float64)
    if stand_ins is not None:
        values = _is_nan(values).where(values.graph.constant(stand_ins, np.float64), values)
    return values.within(-LARGEST, LARGEST, f"{port.name} is not a finite number")


def _numbers(given: Tensor, port: Port, leaf: Leaf, at: slice) -> tuple[Tensor, Tensor]:
    """`Leaf.encode_batch` for the values `at` these positions, and where a stand-in took over."""
    stand_ins = None if leaf.stand_ins is None else leaf.stand_ins[at]
    low, high = leaf.low[at], leaf.high[at]
    values = _finite(given, port, stand_ins) if port.dtype.kind == "f" else given
    if leaf.categorical:  # The start goes first, since a float holds no code beyond 2**53.
        values -= np.broadcast_to(leaf.start, leaf.width)[at]
    values = admitted = values.astype(np.float64)
    if stand_ins is not None and leaf.integral:
        admitted = values.clip(low, high)
        if leaf.categorical:
            admitted = values.equals(admitted).where(values, stand_ins)
    elif leaf.categorical:
        admitted = values.within(low, high, f"{port.name} is outside its space")
    required = ~np.isin(np.arange(at.start, at.stop), leaf.optional)
    missing = _is_nan(given.astype(np.float64)).apply("And", required)
    return admitted, admitted.equals(values).apply("Not").apply("Or", missing)


def _positions(labels: Tensor, port: Port) -> tuple[Tensor, Tensor]:
    """`Labels.position` of each label, and whether it is a stand-in's."""
    count = len(port.labels)
    # Two further codes stand for a missing label and an unknown one.
    known = {label: at for at, label in enumerate(port.choices.tolist())}
    if port.dtype.kind == "U":
        known = dict.fromkeys(MISSING_TEXTS, count) | known
    hits = labels.equals(labels.graph.constant(list(known), port.dtype)).astype(np.float64)
    codes = hits @ (np.array([*known.values()]) - count - 1)[:, None] + (count + 1)
    if port.dtype.kind == "f":
        codes = _is_nan(labels).apply("Not").where(codes, count)
        codes += _finite(labels, port, np.zeros(1)) * 0
    places = [*range(count), *(-1 if at is None else at for at in (port.missing, port.other))]
    found = codes.look_up(np.array(places, np.float64))
    replaced = codes.look_up([False] * count + [None not in port.labels, port.rest is None])
    return found.within(0, count, f"{port.name} is outside its space"), replaced


def _masks(interface: Interface, rows: Tensor) -> Tensor | None:
    known, port = interface.policy.known_masks, interface.mask
    decoder = interface.policy.spaces.actions
    if port is not None:
        given = Tensor(rows.graph, port.name, port.dtype).astype(np.float64)
    elif observed := interface.observed_masks:
        given = beside([_observed(rows, *piece) for piece in observed.pieces])
    elif known is not None and known.table is not None:
        return states(known.encoder, rows).reshape().look_up(known.table)
    else:
        return None
    choices, fault = map(given.columns, decoder.blocks), f"{MASK_KEY} allows no action"
    return beside([each * each.sum().within(1, LARGEST, fault) for each in choices]) > 0


def _observed(rows: Tensor, decoder: Decoder, where: list[slice]) -> Tensor:
    """`Decoder.read_masks`. A MultiBinary action has 0, 1 or 2 (free) for each of its bits."""
    if not (columns := [column for at in where for column in range(at.start, at.stop)]):
        return rows.repeat(np.ones(decoder.n_actions))
    entries, by_bit = rows.columns(columns), len(columns) != decoder.n_actions
    fault = f"{MASK_KEY} holds a value that is no mask"
    entries = entries.within(0, 2 if by_bit else 1, fault)
    entries += (entries - entries.apply("Round")).within(0, 0, fault)
    if not by_bit:
        return entries
    return entries.look_up(np.array([[1.0, 0], [0, 1], [1, 1]])).reshape(decoder.n_actions)


def _in_units(actions: Tensor, decoder: Decoder) -> Tensor:
    leaf = decoder.leaf
    if not decoder.continuous:
        return actions.astype(np.int64) + leaf.start
    actions = actions.astype(np.float64) * decoder.radius + decoder.centre
    return (actions.apply("Round") if leaf.integral else actions).clip(leaf.low, leaf.high)


def _decode(actions: Tensor, decoder: Decoder, ports: list[Port]) -> dict[str, Tensor]:
    parts = [(at.start, _in_units(actions.columns(at), part)) for part, at in decoder.parts]
    results = {}
    for port, block in blocks(ports):
        start, values = next(part for part in reversed(parts) if part[0] <= block.start)
        values = values.columns(slice(block.start - start, block.stop - start)).reshape(*port.shape)
        results[port.name] = (
            values.look_up(port.choices) if port.labels else values.astype(port.dtype)
        )
    return results
