"""`zoo train`."""

from collections.abc import Callable
from typing import Any

import click

from zoo_core.cli.completion import ALGORITHM, MDP, PATH
from zoo_core.cli.options import (
    run_options,
)
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.errors import RunFailed
from zoo_core.runs.folder import Run

EXAMPLES = """
zoo train lspi CartPole-v1
zoo train ppo LunarLander-v3 --steps 1000000 --set hidden=128,128 --seed 3
zoo train value-iteration FrozenLake-v1 --mdp-arg map_name=8x8 --gamma 0.9
zoo train ppo my_env.py:make_env --out runs/first
zoo train cql --dataset log.csv --obs age,dose --action treatment --reward outcome
zoo train --config runs/first/config.toml
"""
MDP_HELP = "A name from `zoo list mdps`, a Gymnasium id, path.py:factory or an .npz model"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, required=False, help="See `zoo list`")
@click.argument("mdp", type=MDP, required=False, help=MDP_HELP)
@click.option("--out", type=PATH, metavar="DIR", help="The run's folder; by default under runs/")
@run_options()
def main(algorithm: str | None, mdp: str | None, **options: Any) -> Output:
    """Learn a policy from an MDP or a log."""
    from zoo_core.training import train

    return summarise(train, algorithm, mdp, **options)


def summarise(work: Callable[..., Run], *arguments: Any, **options: Any) -> Output:
    """Train or resume behind a progress bar, and give the summary, also of a run that fails."""
    from zoo_core.cli.progress import ProgressBar

    try:
        run = work(*arguments, listeners=[ProgressBar()], **options)
    except RunFailed as error:
        if error.run is None:
            raise
        return Output(error.run.result, "", error.exit_code, str(error.run))
    return Output(run.result, str(run))
