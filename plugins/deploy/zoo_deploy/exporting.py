"""What `zoo export` does, from Python."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any, Literal

from zoo_core import InputError, Policy, load_policy
from zoo_core.runs import RunLike
from zoo_core.storage import Code
from zoo_deploy.ports import Interface

NOT_POOLED = (
    "This policy's log was not pooled, so the export may hold labels and values of single "
    "episodes. Share it only as you would the log. A new run on enough episodes pools them."
)


def export(
    run: RunLike | Policy,
    format: Literal["onnx", "mlflow"],
    out: str | os.PathLike[str],
    **code: Code,
) -> dict[str, Any]:
    """Write a policy at `out`, whole or not at all, and describe its inputs and outputs.

    `code` is as for `load_policy`.
    """
    path = Path(out).expanduser().absolute()
    if os.path.lexists(path):
        raise InputError(f"{out} already exists. Choose another --out, or remove it.")
    if format not in ("onnx", "mlflow"):
        raise InputError(f"format is {format!r}: it should be onnx or mlflow.")
    policy = run if isinstance(run, Policy) else load_policy(run, **code)
    interface = Interface(policy)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
    except OSError as error:
        raise InputError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    with scratch:
        draft = Path(scratch.name, "model")
        if format == "onnx":
            from zoo_deploy.graphs.model import write_onnx

            details = write_onnx(interface, draft)
        else:
            from zoo_deploy.mlflow_model import write_mlflow

            details = write_mlflow(interface, draft)
        draft.rename(path)
    if "dataset" in policy.origin and policy.origin["dataset"].get("min_episodes", 1) == 1:
        logging.getLogger("zoo").warning(NOT_POOLED)
    return {"path": str(path), "format": format, **details}
