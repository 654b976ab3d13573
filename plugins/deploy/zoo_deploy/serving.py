"""What runs inside an exported MLflow model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from zoo_core import InputError, load_policy
from zoo_core.registry import registry
from zoo_core.storage import load_code
from zoo_deploy.ports import Interface, Port

POLICY = "policy.safetensors"
CODE = "code.json"
"""`classes` names the classes of the policy's parts, and `roles` the user's own functions."""


def is_table(ports: Sequence[Port]) -> bool:
    """Whether these are the columns of a table, and not tensors."""
    return not any(port.shape for port in ports)


class ServedPolicy:
    """The `predict` of a pyfunc model."""

    def __init__(self, folder: Path) -> None:
        def located(name: str) -> str:
            return str(folder / name) if ".py:" in name else name

        code = json.loads((folder / CODE).read_bytes())
        # Where zoo is not installed there is no registry, and defining a class makes it known.
        self.classes = []
        for name in code["classes"]:
            try:
                self.classes.append(load_code(located(name)))
            except InputError:
                # An installed zoo may have moved it since the export, and its registry knows where.
                if not (name.startswith("zoo_") and registry().plugins):
                    raise
        roles = {role: located(name) for role, name in code["roles"].items()}
        self.interface = Interface(load_policy(folder / POLICY, **roles))

    def predict(self, inputs: Any, params: Mapping[str, Any] | None = None) -> Any:
        """A table of actions; or tensors by name, if an action is an array."""
        ports = self.interface.inputs
        try:
            if isinstance(inputs, np.ndarray):
                if len(ports) > 1:
                    raise InputError(f"Name each input: {', '.join(p.name for p in ports)}.")
                inputs = {ports[0].name: inputs}
            outputs = self.interface.act({p.name: np.asarray(inputs[p.name]) for p in ports})
        except InputError as error:
            from mlflow.exceptions import MlflowException

            raise MlflowException.invalid_parameter_value(str(error)) from None
        if is_table(self.interface.outputs):
            return pandas.DataFrame(outputs, getattr(inputs, "index", None))
        return outputs


def _load_pyfunc(data_path: str) -> ServedPolicy:
    """MLflow calls this by its name."""
    return ServedPolicy(Path(data_path))
