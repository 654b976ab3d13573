"""Calls a function of tensors with NumPy arrays, by its trace where there can be one."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array, Rng
from zoo_neural import devices
from zoo_neural.tracing.arguments import (
    as_tensor,
    filled,
    is_input,
    is_tensor,
    leaves,
    replaced,
    signature,
)
from zoo_neural.tracing.eager import seeded
from zoo_neural.tracing.lanes import lanes
from zoo_neural.tracing.program import Program, in_turns
from zoo_neural.tracing.trace import Trace, thread

MOST_TRACES, MOST_BYTES = 256, 2**27
"""Of one function. Beyond these, its oldest traces are dropped."""
BLOCK_NUMBERS = 2**16
"""Several minibatches run in one call, up to about this many numbers."""
AUDITS = (2, 2**6, 2**12, 2**18)
"""The calls at which a trace is made again and compared, in case `Watch` missed something."""


class Traced:
    """A function of tensors that is called with arrays, and gives arrays.

    Arrays and floats, also within tuples and dicts, become tensors on the `device`. Each new shape,
    and each new value of any other argument, is traced once. torch's random numbers follow `rng`.
    """

    observer: ClassVar[Callable[..., None] | None] = None
    """Sees each call before its program runs. `zoo check` compares the two paths with it."""

    def __init__(
        self, function: Callable[..., Any], rng: Rng, device: str = "cpu", compiled: bool = True
    ) -> None:
        self.__wrapped__, self.rng, self.device = function, rng, device
        self.compiled = compiled and device == "cpu"
        owner, self.name = getattr(function, "__self__", None), getattr(function, "__name__", "It")
        if owner is not None:
            self.name = f"{type(owner).__name__}.{self.name.lstrip('_')}"
        self._traces: dict[Any, Trace] = {}
        if compiled and not self.compiled:
            devices.say("Networks run in eager torch, since they are on a GPU.")

    @property
    def traces(self) -> list[Trace]:
        """One for each kind of call so far. Its `reason` says why it runs in eager torch, if so."""
        return list(self._traces.values())

    def __call__(self, *arguments: Any) -> Any:
        """One call. Within another traced function, it is an ordinary one."""
        if thread.inside:
            return self.__wrapped__(*arguments)
        inputs: list[Any] = []
        trace = self._trace_for(arguments, inputs)
        if (program := trace.program) is None:
            [result] = self._eagerly(trace, arguments, [slice(None)])
            return replaced(result, is_tensor, _as_array)
        outputs = self._by_program(program, inputs)
        return outputs[0] if is_tensor(trace.result) else filled(trace.result, is_tensor, outputs)

    def unchecked(self, array: Array) -> Callable[[Array], Any]:
        """The same function for arrays of this shape, while nothing but weights can change."""
        trace, shape = self._trace_for((array,), []), array.shape
        if (program := trace.program) is None or program.draws or not is_tensor(trace.result):
            return self
        return lambda each: program.single(each) if each.shape == shape else self(each)

    def in_turns(
        self, first: Array, second: Array | None, series: Array, kept: Array, checked: bool = False
    ) -> Callable[..., Array]:
        """For arrays like these, a function whose call `t` is `(first, second, series[t])`.

        Of two results it gives the first, as float32 that the next call may overwrite, and puts
        the second in `kept[t]`. Unless it is `checked`, only weights may change in the meantime.
        """
        program = None if checked else self._trace_for((first, second, series[0]), []).program
        if program and not program.draws:
            return program.in_turns(series, kept)
        return in_turns(self, series, kept)

    def once(self, *arguments: Any) -> Any:
        """One call in eager torch, for shapes that will not come again to repay a trace."""
        [result] = self._eagerly(
            Trace(self.__wrapped__, arguments, False), arguments, [slice(None)]
        )
        return replaced(result, is_tensor, _as_array)

    def minibatches(self, size: int, *arguments: Any) -> Any:
        """A call for each `size` rows of the arrays, in order. Gives the mean of the results."""
        result, outputs = self._repeated(size, arguments, *self._trace_for_rows(size, arguments))
        return filled(result, is_tensor, (each.sum(axis=0) / len(each) for each in outputs))

    def pieces(self, size: int, *arguments: Any) -> Any:
        """The same calls, whose results are stacked on a first axis."""
        result, outputs = self._repeated(size, arguments, *self._trace_for_rows(size, arguments))
        return filled(result, is_tensor, outputs)

    def _trace_for_rows(self, size: int, arguments: Any) -> tuple[Trace, list[Any], int]:
        inputs = leaves(arguments, is_input)
        count, rest = divmod(_length(inputs), size)
        if rest or not count:
            raise ValueError(f"{_length(inputs)} rows do not make whole minibatches of {size}")
        trace = self._trace_for(filled(arguments, is_input, _rows(inputs, slice(size))), [])
        if trace.calls == 1 < count:  # The first audit must come before a second minibatch.
            trace = self._trace_for(
                filled(arguments, is_input, _rows(inputs, slice(-size, None))), []
            )
        return trace, inputs, count

    def _repeated(
        self, size: int, arguments: Any, trace: Trace, inputs: list[Any], count: int
    ) -> tuple[Any, list[Array]]:
        """The form of a result, and each of its tensors for all the calls."""
        lanes.finish()
        if (program := trace.program) is None:
            parts = [slice(at * size, (at + 1) * size) for at in range(count)]
            results = self._eagerly(trace, arguments, parts)
            results = replaced(results, lambda each: isinstance(each, float), torch.tensor)
            columns = zip(*(leaves(each, is_tensor) for each in results), strict=True)
            return results[0], [_as_array(torch.stack(column)) for column in columns]
        if program.draws:
            with seeded(self.rng):
                draws = [[draw() for draw in program.draws] for _ in range(count)]
            inputs += [torch.stack(each).numpy() for each in zip(*draws, strict=True)]
        return trace.result, program.repeat(inputs, count)

    def epochs(self, epochs: int, batch_size: int, *arguments: Any) -> None:
        """So many passes over the rows, in shuffled, nearly equal parts of at most `batch_size`."""
        inputs = leaves(arguments, is_input)
        count = _length(inputs)
        size, longer = divmod(count, math.ceil(count / batch_size))
        numbers = sum(math.prod(getattr(each, "shape", ())) for each in inputs)
        together = 1 if longer else max(4 * BLOCK_NUMBERS // numbers, 1)
        shuffle: Any = self.rng.permutation if size < count else np.arange
        for done in range(0, epochs, together):
            order = np.concatenate([shuffle(count) for _ in range(min(together, epochs - done))])
            edge = longer * (size + 1)
            for rows, each in ((order[:edge], size + 1), (order[edge:], size)):
                if len(rows):
                    self._pass_over(each, filled(arguments, is_input, _rows(inputs, rows)))

    def _pass_over(self, size: int, arguments: Any) -> None:
        trace, inputs, count = self._trace_for_rows(size, arguments)
        if Traced.observer or not (trace.program and lanes.take(trace.program, inputs, count)):
            self._repeated(size, arguments, trace, inputs, count)

    def _by_program(self, program: Program, inputs: list[Any]) -> list[Array]:
        """The results of one run."""
        if not program.draws:
            return program(inputs)
        with seeded(self.rng):
            return program([*inputs, *(draw().numpy() for draw in program.draws)])

    def _eagerly(self, trace: Trace, arguments: Any, parts: list[slice]) -> list[Any]:
        """The results of the function itself, for each part of the rows."""
        whole, results = [as_tensor(each, self.device) for each in leaves(arguments, is_input)], []
        with trace.in_torch(), seeded(self.rng, self.device):
            for part in parts:
                result = self.__wrapped__(*filled(arguments, is_input, _rows(whole, part)))
                results.append(replaced(result, is_tensor, lambda each: each.detach().clone()))
        if trace.reason:
            devices.say(f"{self.name} runs in eager torch: {trace.reason}.", trace.reason)
        return results

    def __deepcopy__(self, copies: dict[int, Any]) -> "Traced":
        """The traces stay behind, since they hold the addresses of the original's tensors."""
        return Traced(copy.deepcopy(self.__wrapped__, copies), self.rng, self.device, self.compiled)

    def _trace_for(self, arguments: Any, inputs: list[Any]) -> Trace:
        key = signature(arguments, inputs)
        trace = self._traces.get(key)
        if trace is None:
            self._make_room()
            trace = self._traces[key] = Trace(self.__wrapped__, arguments, self.compiled)
        elif trace.watch and (name := trace.watch.change()):
            retraces = trace.retraces + 1
            trace = self._traces[key] = Trace(self.__wrapped__, arguments, self.compiled)
            trace.retraces = retraces
            if retraces == 3:
                devices.say(
                    f"{self.name} is traced again whenever {name} changes, which is slow. "
                    "Pass a number that changes as a float argument."
                )
        trace.calls += 1
        if trace.program and trace.calls in AUDITS:
            again = Trace(self.__wrapped__, arguments, self.compiled).program
            if again is None or again.signature != trace.program.signature:
                trace.give_up("a value that cannot be watched has changed since it was traced")
        if Traced.observer and trace.program:
            Traced.observer(self, trace, arguments)
        return trace

    def _make_room(self) -> None:
        programs = [trace.program for trace in self.traces if trace.program]
        if len(self._traces) >= MOST_TRACES:
            devices.say(f"{self.name} is traced for ever new shapes or arguments, which is slow.")
        elif len(programs) < 8 or sum(each.memory.nbytes for each in programs) < MOST_BYTES:
            return
        del self._traces[next(iter(self._traces))]


class traced:  # noqa: N801 - a decorator, as `property` is.
    """Makes a method of a learner `Traced`, with its `rng`, its device and its `compiled`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.__wrapped__, self.__doc__ = method, method.__doc__

    def __get__(self, owner: Any, _: type | None = None) -> Traced:
        if owner is None or thread.inside:
            return self if owner is None else self.__wrapped__.__get__(owner)  # type: ignore[return-value]
        bound: dict[traced, Traced] = vars(owner).setdefault("_traced", {})
        if self not in bound:
            path = (owner.rng, owner.source.device, getattr(owner.settings, "compiled", True))
            bound[self] = Traced(self.__wrapped__.__get__(owner), *path)
        return bound[self]


def _length(inputs: list[Any]) -> int:
    lengths = {len(each) for each in inputs if getattr(each, "ndim", 0)}
    if len(lengths) != 1:
        raise ValueError(f"the arrays must have the same number of rows, not {sorted(lengths)}")
    return lengths.pop()


def _rows(inputs: list[Any], rows: slice | Array) -> list[Any]:
    """Of each array. Numbers stay."""
    if isinstance(rows, slice):
        return [each[rows] if getattr(each, "ndim", 0) else each for each in inputs]
    return [np.asarray(each).take(rows, 0) if getattr(each, "ndim", 0) else each for each in inputs]


def _as_array(tensor: Tensor) -> Array:
    return tensor.cpu().numpy()
