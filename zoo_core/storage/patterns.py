"""Paths that stand for several files."""

import glob
from pathlib import Path


def matching_paths(path: Path) -> list[Path]:
    """The path if it exists, and else what it matches as a glob.

    Folders that exist are no part of the pattern, though they may have names like `study [2]`.
    """
    root = next(each for each in (path, *path.parents) if each.exists())
    if root == path:
        return [path]
    pattern = str(path.relative_to(root))
    return [root / each for each in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207 - `Path.glob` takes hidden files too.
