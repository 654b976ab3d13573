"""Makes the trace of one kind of call, or finds why there can be none."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from zoo_neural import devices
from zoo_neural.tracing.arguments import as_tensor, filled, is_input, is_tensor, leaves, replaced
from zoo_neural.tracing.program import Program
from zoo_neural.tracing.reads import Reads
from zoo_neural.tracing.recording import Recorder
from zoo_neural.tracing.rules import require_exact
from zoo_neural.tracing.tape import NotTraceable
from zoo_neural.tracing.watch import PLAIN, Watch


class _Thread(threading.local):
    inside = False
    """Whether a traced function is running in torch, so that others are ordinary functions."""


thread = _Thread()


class Trace:
    """How a function runs for arguments like these: by a `program`, or else in eager torch."""

    def __init__(self, function: Callable[..., Any], arguments: Any, compiled: bool) -> None:
        self.program: Program | None = None
        self.reason: str | None = None
        """Why there is none, unless none was wanted."""
        self.watch: Watch | None = None
        """Tells when to trace again. Without one, the choice is for good."""
        self.calls = self.retraces = 0
        self._function = function
        self._statics = replaced(arguments, is_input, lambda _: None)  # Their ids stay in use.
        inputs = leaves(arguments, is_input)
        if compiled:
            self._record(arguments, list(map(as_tensor, inputs)))

    def give_up(self, reason: str) -> None:
        """Run in eager torch from now on."""
        self.program, self.watch, self.reason = None, None, reason

    @contextlib.contextmanager
    def in_torch(self) -> Iterator[None]:
        """The conditions for calling the function itself."""
        devices.claim()
        thread.inside = True
        try:
            with torch.enable_grad():
                yield
        finally:
            thread.inside = False

    def _record(self, arguments: Any, inputs: list[Tensor]) -> None:
        recorder, before = Recorder(), torch.default_generator.get_state()
        tape, reads = recorder.tape, Reads()
        watch = self.watch = reads.watch
        self.outside = tape.outside
        try:
            for tensor in inputs:
                tape.own(tensor).read_only = True
                require_exact(tape, tensor)
            with (
                self.in_torch(),
                reads.listening(self._function, self._statics),
                recorder.recording(),
            ):
                result = self._function(*filled(arguments, is_input, inputs))
                if leaves(result, _is_opaque):
                    raise NotTraceable("its result is not made of tensors, tuples, lists and dicts")
                outputs = [
                    each.detach().clone(memory_format=torch.contiguous_format)
                    for each in leaves(result, is_tensor)
                ]
            self.program = Program(tape, inputs, outputs)
            self.result = replaced(result, is_tensor, lambda _: torch.empty(0))
            """Its form."""
        except Exception as error:  # If it is the function's own, eager torch raises it again.
            known = recorder.refusal or isinstance(error, NotTraceable)
            self.reason = str(recorder.refusal or error) if known else f"tracing raised {error!r}"
        finally:
            torch.default_generator.set_state(before)
            changed = reads.undo()
        if changed:
            self.give_up(f"it changes {changed}")
        elif self.program:
            for each in tape.outside:
                same = "{0}.data_ptr() == {1} and {0}.requires_grad == {2}"
                same += " and not {0}._backward_hooks"
                watch.require("a tensor", same, each, each.data_ptr(), each.requires_grad)
            for array in (each.numpy() for each in tape.frozen):
                watch.require("a tensor of integers", "{}.tobytes() == {}", array, array.tobytes())


def _is_opaque(value: object) -> bool:
    return not isinstance(value, (Tensor, tuple, list, dict, *PLAIN))
