"""Compiles the loop for this processor, and keeps the machine code for later runs."""

import ctypes
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from llvmlite import binding

from zoo_core.storage import write_atomically

logger = logging.getLogger("zoo")


@functools.cache
def compiled_loop() -> Callable[[int, int, int], int]:
    """`run(table, rows, runs)`, which releases the GIL."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    processor = (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(*processor, opt=2, jit=True)
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    key = repr((sources, processor, target.triple, binding.llvm_version_info)).encode()
    folder = os.environ.get("ZOO_CACHE_DIR") or platformdirs.user_cache_dir("zoo")
    code = _cached(Path(folder, f"loop-{hashlib.sha256(key).hexdigest()[:16]}"), machine)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    run: Any = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(engine.get_function_address("run"))
    run.engine = engine  # It owns the code.
    return run  # type: ignore[no-any-return]


def _cached(path: Path, machine: Any) -> bytes:
    """The file starts with a digest, since damaged code would crash the process."""
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    if stored[:32] == hashlib.sha256(stored[32:]).digest():
        return stored[32:]
    logger.info("Compiling the loop that runs networks, once for this machine.")
    code = _compile(machine)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(code).digest() + code)
    except OSError as error:
        logger.warning(
            f"Cannot keep the compiled loop, so the next run compiles it again: {error} "
            "ZOO_CACHE_DIR names another folder."
        )
    return code


def _compile(machine: Any) -> bytes:
    from zoo_neural.loop.operations import module_text

    module = binding.parse_assembly(module_text())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))
