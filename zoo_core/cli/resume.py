"""`zoo resume`."""

from typing import Any

import click

from zoo_core.cli.completion import MDP, PATH
from zoo_core.cli.options import (
    config_options,
)
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.cli.train import summarise

EXAMPLES = """
zoo resume runs/ppo-Hopper-v5-seed0                    finish an interrupted run
zoo resume runs/ppo-Hopper-v5-seed0 --steps 2000000    extend it to this total
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("run", type=PATH, help="A run folder or its MLflow run id")
@click.option("--mdp", type=MDP, help="Where the run's MDP is now, if it has moved")
@config_options("steps", "iterations", "dataset", "device", "checkpoint_seconds")
def main(run: str, mdp: str | None, config: dict[str, Any]) -> Output:
    """Continue a run, or extend its budget."""
    from zoo_core.training import resume

    return summarise(resume, run, mdp=mdp, **config)
