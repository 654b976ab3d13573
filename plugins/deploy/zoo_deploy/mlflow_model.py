"""Writes a policy as an MLflow model that brings zoo's code with it."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import InputError, save_policy
from zoo_core.experience import parts_of
from zoo_core.storage import IN_MEMORY, UserCode, name_of
from zoo_deploy import serving
from zoo_deploy.ports import Interface

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default MLflow copies these from the exporter's surroundings into the model.
    "MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


def write_mlflow(interface: Interface, path: Path) -> dict[str, Any]:
    """Write the model at `path`, using its folder for scratch."""
    data = path.with_name("policy")
    data.mkdir()
    # Serving needs no critic, and nothing of the log but its columns' names and its outline.
    policy, origin = copy.copy(interface.policy), interface.policy.origin
    policy.critic = None
    policy.origin = {key: origin[key] for key in ("algorithm", "discount", "wrap") if key in origin}
    if "dataset" in origin:
        notes = origin["dataset"].items()
        policy.origin["dataset"] = {k: v for k, v in notes if k in ("columns", "min_episodes")}
    if outline := origin.get("coverage"):
        policy.origin["coverage"] = outline | {"counts": np.zeros_like(outline["counts"])}
    save_policy(policy, data / serving.POLICY)
    parts = list(parts_of([policy, policy.known_masks]))
    code = {
        "classes": sorted({_bring(type(part), data) for part in parts}),
        "roles": {p.role: _bring(p.function, data) for p in parts if isinstance(p, UserCode)},
    }
    (data / serving.CODE).write_text(json.dumps(code, indent=1))
    # A new process shows what the policy imports, and keeps MLflow out of the caller's.
    packer = subprocess.run(
        [sys.executable, "-B", "-P", "-m", "zoo_deploy.packer", data, path],
        env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    if packer.returncode:
        cause = packer.stderr.strip().rpartition("\n")[2]
        raise InputError(f"The policy could not be packed as an MLflow model. {cause}")
    example = {name: values.tolist() for name, values in interface.example().items()}
    request: dict[str, Any] = {"inputs": example}
    if serving.is_table(interface.inputs):
        request = {"dataframe_records": [{name: values[0] for name, values in example.items()}]}
    requirements = (path / "requirements.txt").read_text().split()
    return interface.describe() | {"request": request, "requirements": requirements}


def _bring(code: object, data: Path) -> str:
    """The name of some code inside the model. A user's file is copied there."""
    name = name_of(code)
    if name.startswith(IN_MEMORY):
        raise InputError(
            f"The policy uses {name.removeprefix(IN_MEMORY)}, which is in no importable file, and "
            "the model holds no pickle. Move it to the top level of a module."
        )
    place, _, attribute = name.rpartition(":")
    if not place.endswith(".py"):
        return name
    source = Path(place)
    copied = data / source.name
    while copied.exists() and copied.read_bytes() != source.read_bytes():
        copied = copied.with_stem(copied.stem + "_")
    shutil.copyfile(source, copied)
    return f"{copied.name}:{attribute}"
