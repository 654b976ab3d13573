"""The process that saves an MLflow model: `python -m zoo_deploy.packer DATA OUT`.

It runs the policy once and looks at what that imported. Libraries become pinned requirements.
zoo, its plugins and the user's modules are on no index, where anyone could take their names, so
they are copied into the model and never named.
"""

import sys
import sysconfig
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any


def packages(modules: Iterable[str]) -> dict[str, Path]:
    """The file or folder of each top-level package, outside the standard library."""
    specs = [getattr(sys.modules[name], "__spec__", None) for name in modules]
    found = {}
    for name in {spec.name.partition(".")[0] for spec in specs if spec and spec.has_location}:
        module = sys.modules.get(name)
        if module is not None and name not in sys.stdlib_module_names:
            place = Path(next(iter(getattr(module, "__path__", [])), module.__file__ or ""))
            if place.parent != Path(sysconfig.get_path("stdlib")):
                found[name] = place
    return found


def schema(ports: Sequence[Any], as_table: bool, inputs: bool) -> Any:
    """Columns or tensors, by name.

    An input of whole numbers gets no type: MLflow would cut 2.7 to 2, and `long` holds no null.
    """
    import numpy as np
    from mlflow.types import ColSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType

    def spec(port: Any) -> Any:
        untyped = inputs and port.whole and port.dtype.kind != "f"
        if as_table:
            types = {"U": "string", "f": "double", "b": "boolean"}
            return ColSpec(AnyType() if untyped else types.get(port.dtype.kind, "long"), port.name)
        dtype, shape = (np.dtype(object), ()) if untyped else (port.dtype, port.shape)
        return TensorSpec(dtype, (-1, *shape), port.name)

    return Schema(list(map(spec, ports)))


def main(data: Path, out: Path) -> None:
    """Save the model."""
    at_start = set(sys.modules)
    from zoo_core.registry import registry

    plugins = {plugin.distribution for plugin in registry().plugins}
    # The registry imports a little of every plugin, and those that stop there are not needed.
    registered = set(sys.modules)
    from zoo_deploy.serving import ServedPolicy, is_table

    served = ServedPolicy(data)
    interface = served.interface
    interface.act(interface.example())
    used = packages((sys.modules.keys() - registered) | {c.__module__ for c in served.classes})
    owners = metadata.packages_distributions()
    copies, requirements = [], set()
    for name, place in packages(sys.modules.keys() - at_start | used.keys()).items():
        if libraries := set(owners.get(name, ())) - plugins:
            requirements |= {
                f"{each}=={metadata.version(each).split('+')[0]}" for each in libraries
            }
        elif name in used and place.parent != data:
            copies.append(str(place))

    from mlflow import pyfunc
    from mlflow.models import ModelSignature

    sides = [
        schema(ports, is_table(ports), inputs=ports is interface.inputs)
        for ports in (interface.inputs, interface.outputs)
    ]
    pyfunc.save_model(
        str(out),
        loader_module=ServedPolicy.__module__,
        data_path=str(data),
        code_paths=sorted(copies),
        signature=ModelSignature(*sides),
        pip_requirements=sorted(requirements, key=str.lower),
    )


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
