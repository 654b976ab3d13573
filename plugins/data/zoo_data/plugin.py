"""What zoo-data offers to the registry."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from zoo_core.plugin import Command, DatasetFormat, hookimpl
from zoo_data.formats import FORMATS, format_of

if TYPE_CHECKING:
    from zoo_core.training import Training


def _is_in(name: str, source: object) -> bool:
    return format_of(source) == name


@hookimpl
def zoo_dataset_formats() -> list[DatasetFormat]:
    """Everything but Minari is a table."""
    modules = dict.fromkeys(FORMATS, "reading") | {"minari": "minari_format"}
    return [
        DatasetFormat(name, f"zoo_data.{module}:read", partial(_is_in, name), name != "minari")
        for name, module in modules.items()
    ]


@hookimpl
def zoo_commands() -> list[Command]:
    """Making a log, looking at one, and applying a policy to new rows."""
    return [
        Command("collect", "zoo_data.commands:collect", "Write a log by running a policy"),
        Command("data", "zoo_data.commands:data", "Show how a log is read, and where it is thin"),
        Command(
            "predict", "zoo_data.commands:predict", "Recommend an action for each row of a file"
        ),
    ]


@hookimpl
def zoo_run_started(training: Training) -> None:
    """Keep an outline of the training data in the policy, for `zoo predict`."""
    if training.plan.split is not None:
        from zoo_core.experience import Coverage

        training.attachments["coverage"] = vars(Coverage.of(training.plan.split.training))
