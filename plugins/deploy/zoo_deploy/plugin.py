"""What zoo-deploy offers to the registry."""

from zoo_core.plugin import Command, hookimpl


@hookimpl
def zoo_commands() -> list[Command]:
    """`zoo export`."""
    return [
        Command("export", "zoo_deploy.command:main", "Write a policy as an ONNX or MLflow model")
    ]
