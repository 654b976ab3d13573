"""What zoo-lab offers to the registry."""

from zoo_core.plugin import Evaluator, hookimpl


@hookimpl
def zoo_evaluators() -> list[Evaluator]:
    """The verdict on a policy from a log."""
    return [Evaluator("off-policy", "zoo_lab.offpolicy:evaluate")]
