"""Atomic writes, and trees stored as safetensors with a format version and a checksum."""

import contextlib
import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from zoo_core.arrays import Array, Tree, require_memory
from zoo_core.errors import CannotWrite, InputError
from zoo_core.storage.migrations import Format

MAX_NESTING = 64
MAX_EXPANSION = 100
REPLACE_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
MAX_HEADER = 10**7
"""A longer tree is stored as an array, since safetensors limits its header."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block ends well, or is removed."""
    temporary = path.with_name(f".{secrets.token_hex(4)}.partial.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(temporary, path)
    except CannotWrite:
        raise
    except OSError as error:
        raise CannotWrite(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while another process, such as the tracker, is reading the old file."""
    for pause in REPLACE_PAUSES:
        with contextlib.suppress(PermissionError):
            temporary.replace(path)
            return
        time.sleep(pause)
    temporary.replace(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def save_tree(path: Path, tree: Tree, file_format: Format) -> None:
    """Write a tree. Equal trees give equal bytes, and equal arrays are stored once."""
    arrays: dict[str, Array] = {}

    def set_aside(array: Array) -> dict[str, str]:
        array = np.require(array, requirements="C")
        name = _digest(array)
        arrays[name] = array
        return {"$array": name}

    body = json.dumps(tree, default=set_aside)
    checksum = hashlib.sha256(body.encode()).hexdigest()
    text = body if len(body) < MAX_HEADER else set_aside(np.frombuffer(body.encode(), np.uint8))
    header = {"format": file_format.name, "version": file_format.version}
    header |= {"sha256": checksum, "tree": text}
    # One metadata key, because safetensors orders several at random.
    write_atomically(path, safetensors.numpy.save(arrays, metadata={"zoo": json.dumps(header)}))


def load_tree(path: Path, file_format: Format) -> Tree:
    """Read and migrate a tree, refusing one that is damaged, of another format or too new."""
    try:
        size = path.stat().st_size
        require_memory(size, str(path))
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get("zoo", "{}"))
            if header.get("format") != file_format.name:
                raise InputError(f"{path} is not a zoo {file_format.name}.")
            file_format.check(path, header["version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        text = header["tree"]
        body = text.encode() if isinstance(text, str) else arrays[text["$array"]].tobytes()
        if hashlib.sha256(body).hexdigest() != header["sha256"] or any(
            _digest(array) != name for name, array in arrays.items()
        ):
            raise ValueError("its contents do not match its checksum")
        claimed = 0

        def own_copy(name: str) -> Array:
            # A small file could name one large array a million times.
            nonlocal claimed
            claimed += arrays[name].nbytes
            if claimed > MAX_EXPANSION * size + 2**28:
                raise ValueError(f"it claims over {MAX_EXPANSION} times its own size")
            return np.array(arrays[name])

        return file_format.migrate(_with_arrays(json.loads(body), own_copy, 0), header["version"])
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}") from error
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not a zoo {file_format.name}: {error}"
        ) from error


def _digest(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def _with_arrays(tree: Tree, array_named: Callable[[str], Array], depth: int) -> Tree:
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels")
    if isinstance(tree, list):
        return [_with_arrays(item, array_named, depth + 1) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "$array" in tree:
        return array_named(tree["$array"])
    return {key: _with_arrays(item, array_named, depth + 1) for key, item in tree.items()}
