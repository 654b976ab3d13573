"""One step of a policy's memory."""

from typing import Any

import numpy as np

from zoo_deploy.graphs.builder import Tensor
from zoo_deploy.graphs.functions import outputs
from zoo_deploy.graphs.kinds import translation


def remember(policy: Any, rows: Tensor, memory: Tensor) -> Tensor:
    """The memory after these rows."""
    recurrence = translation(policy, {"recurrent": lambda: policy.recurrence})()
    return translation(recurrence, {"gru": _gru})(recurrence, rows, memory)


def _gru(gru: Any, rows: Tensor, memory: Tensor) -> Tensor:
    seen, kept = outputs(gru.gates, rows).astype(np.float32), memory @ gru.weights + gru.bias
    reset, update, new = (slice(at * gru.size, (at + 1) * gru.size) for at in range(3))
    gates = (seen + kept).apply("Sigmoid")
    candidate = (seen.columns(new) + gates.columns(reset) * kept.columns(new)).apply("Tanh")
    after: Tensor = candidate + gates.columns(update) * (memory - candidate)
    return after
