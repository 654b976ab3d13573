"""Tells a run folder that was moved from one that was copied."""

import hashlib
import json
import platform
from pathlib import Path


def place(folder: Path) -> str:
    """The machine, the device and the inode. Renaming a folder keeps all three."""
    machine, stat = hashlib.sha256(platform.node().encode()).hexdigest()[:12], folder.stat()
    return f"{machine}:{stat.st_dev}:{stat.st_ino}"


def is_copy(folder: Path, old_path: str | None, old_place: str | None) -> bool:
    """Whether the run that was last found at this path and place is another folder than this.

    If unsure, yes, since a second MLflow run does less harm than one that is written over.
    """
    here, original = place(folder), Path(old_path or folder)
    if old_place == here:
        return False
    run_id = run_id_in(folder)
    if run_id and run_id_in(original) == run_id and not original.samefile(folder):
        return True
    if not old_place:
        return False
    same_machine, same_device, same_inode = (
        old_place.split(":")[n : n + 1] == [part] for n, part in enumerate(here.split(":"))
    )
    if same_inode:  # A shared disk, mounted on another machine.
        return False
    if not same_machine:
        return True
    if original != folder:  # Only a move to another device changes the inode.
        return same_device
    # Some file systems number their inodes anew, so the original has to be found.
    same_run = (each for each in folder.parent.glob("*") if run_id and run_id_in(each) == run_id)
    return old_place in map(place, same_run)


def run_id_in(folder: Path) -> str | None:
    """zoo's id of the run in a folder, which its copies share."""
    from zoo_core.runs import RECORD

    try:
        return str(json.loads((folder / RECORD).read_bytes())["id"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
