"""`zoo train`."""

import argparse
from collections.abc import Callable

from zoo_core.cli.options import add_run_options, run_options
from zoo_core.cli.output import Output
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


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("algorithm", nargs="?", metavar="ALGO", help="see `zoo list`")
    text = "a name from `zoo list mdps`, a Gymnasium id, path.py:factory or an .npz model"
    parser.add_argument("mdp", nargs="?", metavar="MDP", help=text)
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: under runs/)")
    add_run_options(parser)


def main(arguments: argparse.Namespace) -> Output:
    """Train, and summarise."""
    from zoo_core.cli.progress import ProgressBar
    from zoo_core.training import train

    return summarise(
        lambda: train(
            arguments.algorithm,
            arguments.mdp,
            config=run_options(arguments),
            out=arguments.out,
            track=not arguments.no_track,
            listeners=[ProgressBar()],
        )
    )


def summarise(work: Callable[[], Run]) -> Output:
    """The summary of a run, also of one that fails."""
    try:
        run = work()
    except RunFailed as error:
        if error.run is None:
            raise
        return Output(error.run.result, "", error.exit_code, str(error.run))
    return Output(run.result, str(run))
