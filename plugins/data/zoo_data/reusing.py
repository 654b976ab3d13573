"""Actions, probabilities and values come from the same functions, so each is computed once."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from zoo_core import Critic, Policy
from zoo_core.arrays import Array
from zoo_core.functions import ACTIVATIONS, MLP, Function
from zoo_core.storage import pack


class Remembered:
    """Stands for a function, and repeats its last outputs while it is given the same array."""

    def __init__(self, function: Function, call: Callable[[Array], Array] | None = None) -> None:
        self._function, self._call = function, call or function
        self._rows = self._outputs = np.empty(0)

    def __call__(self, observations: Array) -> Array:
        """A copy, which the caller may change."""
        if observations is not self._rows:
            self._rows, self._outputs = observations, self._call(observations)
        return self._outputs.copy()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


def remembering(policy: Policy) -> Policy:
    """A copy in which the policy and its critic share each function that they both hold.

    The rows that it is given must not be changed in place.
    """
    copies: dict[int | str, Any] = {}

    def visit(part: Any, whole: bool = True) -> Any:
        if type(part) is list:
            return [visit(each) for each in part]
        if not isinstance(part, Policy | Critic | Function):
            return part
        key = _contents(part) if isinstance(part, Function) else id(part)
        if key not in copies and type(part) is MLP and len(part.weights) > 1 and whole:
            # A critic is often the policy's network, with its last layer in other units.
            hidden = replace(part, weights=part.weights[:-1], biases=part.biases[:-1])
            copies[key] = Remembered(part, _after(visit(hidden, whole=False), part))
        if key not in copies:
            twin = copy.copy(part)
            copies[key] = Remembered(twin) if isinstance(twin, Function) else twin
            vars(twin).update({name: visit(each) for name, each in vars(part).items()})
        return copies[key]

    found: Policy = visit(policy)
    return found


def _after(hidden: Function, network: MLP) -> Callable[[Array], Array]:
    """The network, given all of it but the last layer."""
    last = replace(network, weights=network.weights[-1:], biases=network.biases[-1:])
    return lambda rows: last.forward(ACTIVATIONS[network.activation](hidden(rows)))


def _contents(function: Function) -> int | str:
    """Equal for two functions that would be stored alike."""

    def digest(array: Array) -> object:
        return str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()

    try:
        return json.dumps(pack(function), default=digest)
    except (TypeError, AssertionError, AttributeError):  # A user's own, which cannot be stored.
        return id(function)
