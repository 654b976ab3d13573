"""What zoo-neural offers to the registry."""

import sys

from zoo_core.plugin import Kind, hookimpl
from zoo_neural import devices


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The networks that the core's MLP cannot stand for."""
    return [
        Kind("layers-over", "zoo_neural.functions:LayersOver"),
        Kind("convolutions", "zoo_neural.functions:Convolutions"),
        Kind("pictures", "zoo_neural.functions:Pictures"),
        Kind("user-module", "zoo_neural.functions:UserModule"),
    ]


@hookimpl
def zoo_checks(learner: type) -> list[str]:
    """For a learner with the setting `compiled`, or whose code imports anything that is traced."""
    modules = filter(None, (sys.modules.get(each.__module__) for each in learner.__mro__))
    traces = any({"traced", "Traced", "Network"} & vars(each).keys() for each in modules)
    settings = getattr(learner, "settings_class").model_fields  # noqa: B009
    applies = "compiled" in settings or (traces and "zoo_neural.tracing" in sys.modules)
    return ["zoo_neural.checks:traced_and_eager_paths_agree"] * applies


@hookimpl
def zoo_run_finished() -> None:
    """Leave torch as the caller had it."""
    devices.release()
