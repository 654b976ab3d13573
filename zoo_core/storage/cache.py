"""What takes long to make and is the same for every run on a machine."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from zoo_core.storage.files import write_atomically


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the user's cache if it was made before.

    The `name` must change with everything that it depends on. A damaged file is made again.
    """
    path = Path(os.environ.get("ZOO_CACHE_DIR") or platformdirs.user_cache_dir("zoo"), name)
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    if stored[:32] == hashlib.sha256(stored[32:]).digest():
        return stored[32:]
    content = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(content).digest() + content)
    except OSError as error:
        logging.getLogger("zoo").warning(
            f"Cannot keep {name}, so the next run makes it again: {error} "
            "ZOO_CACHE_DIR names another folder."
        )
    return content
