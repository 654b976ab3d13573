"""What zoo-neural offers to the registry."""

from zoo_core.plugin import Kind, hookimpl
from zoo_neural import devices


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The networks that the core's MLP cannot stand for."""
    return [
        Kind("layers-over", "zoo_neural.functions:LayersOver"),
        Kind("convolutions", "zoo_neural.functions:Convolutions"),
        Kind("user-module", "zoo_neural.functions:UserModule"),
    ]


@hookimpl
def zoo_run_finished() -> None:
    """Leave torch as the caller had it."""
    devices.release()
