"""The check of `zoo check` that compares each traced function with eager torch."""
# ruff: noqa: SLF001 - it takes a call apart.

from collections import Counter
from typing import Any

import numpy as np
import torch

from zoo_core.testing import CheckFailed, Trial
from zoo_neural.tracing import Traced
from zoo_neural.tracing.arguments import is_input, is_tensor, leaves
from zoo_neural.tracing.trace import Trace

EVERY_CALL, THEN_EVERY = 12, 8
"""Of each function, the first calls are all compared, and later ones now and then."""
TOLERATED = 0.1
"""The share of calls that may differ, since rounding can flip a ReLU or an argmax."""


def differs(traced: Traced, trace: Trace, arguments: Any) -> bool:
    """Whether one call gives other results or weights on the two paths. It leaves no change."""
    assert trace.program is not None
    tensors, state = list(map(_whole_storage, trace.outside)), traced.rng.bit_generator.state
    before, outcomes = [each.clone() for each in tensors], []
    for eager in (True, False):
        if eager:
            results = leaves(traced._eagerly(trace, arguments, [slice(None)]), is_tensor)
        else:
            results = traced._by_program(trace.program, leaves(arguments, is_input))
        outcomes.append([np.asarray(each).astype(float) for each in (*results, *tensors)])
        traced.rng.bit_generator.state = state
        for tensor, old in zip(tensors, before, strict=True):
            tensor.data.copy_(old)
    starts = [0.0] * len(results) + [each.double().numpy() for each in before]
    stepped = [False] * len(results) + [t.data_ptr() in trace.program.stepped for t in tensors]
    steps = np.zeros(2)
    for wanted, found, start, by_adam in zip(*outcomes, starts, stepped, strict=True):
        same = (wanted == found) | (np.isnan(wanted) & np.isnan(found))
        gap, change = (
            np.linalg.norm(np.where(same, 0, found - wanted)),
            np.linalg.norm(np.nan_to_num(wanted - start, posinf=0, neginf=0)),
        )
        if by_adam:  # It turns the rounding of a gradient that should be zero into a whole step.
            steps += gap**2, change**2
        elif not gap <= 0.01 * change + 1e-3 * np.linalg.norm(start) + 1e-5:
            return True
    return not steps[0] <= 0.05 * steps[1] + 1e-12


def traced_and_eager_paths_agree(trial: Trial) -> None:
    """From the same weights, with the same arguments and random numbers."""
    calls, compared, differing = Counter[str](), Counter[str](), Counter[str]()

    def compare(traced: Traced, trace: Trace, arguments: Any) -> None:
        calls[traced.name] += 1
        if calls[traced.name] <= EVERY_CALL or calls[traced.name] % THEN_EVERY == 0:
            compared[traced.name] += 1
            differing[traced.name] += differs(traced, trace, arguments)

    Traced.observer = compare
    try:
        trial.run()
    finally:
        Traced.observer = None
    for name, count in differing.items():
        if count > TOLERATED * compared[name]:
            raise CheckFailed(
                f"{name} gave another result than eager torch in {count} of {compared[name]} "
                "calls. Pass it each number that changes as a float argument. If it reads none, "
                "the tracer is at fault, and compiled=false avoids it."
            )


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
