"""`zoo resume`."""

import argparse

from zoo_core.cli.options import add_config_options, config_options
from zoo_core.cli.output import Output
from zoo_core.cli.train import summarise

EXAMPLES = """
zoo resume runs/ppo-Hopper-v5-seed0                    finish an interrupted run
zoo resume runs/ppo-Hopper-v5-seed0 --steps 2000000    extend it to this total
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("run", metavar="RUN", help="a run folder or its MLflow run id")
    parser.add_argument("--mdp", metavar="MDP", help="where the run's MDP is now, if it has moved")
    add_config_options(parser, ["steps", "iterations", "dataset", "device", "checkpoint_seconds"])


def main(arguments: argparse.Namespace) -> Output:
    """Resume, and summarise."""
    from zoo_core.cli.progress import ProgressBar
    from zoo_core.training import resume

    options = config_options(arguments) | {"mdp": arguments.mdp}
    return summarise(lambda: resume(arguments.run, listeners=[ProgressBar()], **options))
