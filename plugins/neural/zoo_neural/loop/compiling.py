"""Compiles the loop for this processor, and keeps the machine code for later runs."""

import ctypes
import functools
import hashlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding

from zoo_core.storage import cached


class Loop(NamedTuple):
    """Its functions take a table, its rows and a range of runs."""

    run: Callable[[int, int, int, int], int]
    """Gives the row that stopped it, or -1. It releases the GIL."""
    run_briefly: Callable[[int, int, int, int], int]
    """The same, for a table that takes less time than handing the GIL over."""
    engine: Any
    """It owns their code."""


_loading = threading.Lock()


@functools.cache
def compiled_loop() -> Loop:
    """From the cache, if it has this processor's."""
    with _loading:  # A second thread's copy would be freed while it ran.
        return _load()


@functools.cache
def _load() -> Loop:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    processor = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(*processor, opt=2, jit=True)
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    key = repr((sources, processor, target.triple, binding.llvm_version_info)).encode()
    code = cached(f"loop-{hashlib.sha256(key).hexdigest()[:16]}", lambda: _compile(machine))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    run, briefly = (
        kind(*[ctypes.c_int64] * 5)(engine.get_function_address("run"))
        for kind in (ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE)
    )
    return Loop(run, briefly, engine)


def _compile(machine: Any) -> bytes:
    from zoo_neural.loop.operations import module_text

    logging.getLogger("zoo").info("Compiling the loop that runs networks, once for this machine.")
    module = binding.parse_assembly(module_text())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))
