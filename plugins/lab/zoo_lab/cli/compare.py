"""`zoo compare`."""

from typing import Any

import click

from zoo_core.cli import (
    ALGORITHM,
    MDP,
    Output,
    Subcommand,
)
from zoo_lab.cli.options import job_options

EXAMPLES = """
zoo compare ppo trpo lspi --mdp CartPole-v1 --seeds 10
zoo compare ppo dqn --mdp CartPole-v1 --mdp Acrobot-v1 --steps 100000
zoo compare ppo ppo,learning_rate=0.003,hidden=32,32 best.toml --mdp my_env.py:make_env
zoo compare bc fqi cql iql --dataset log.csv
zoo compare ppo trpo --mdp Hopper-v5 --seeds 20 --cluster tcp://scheduler:8786
"""
ALGO_HELP = "A name, NAME,KEY=VALUE,... for settings of its own, or a TOML file"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("contestants", type=ALGORITHM, nargs=-1, required=True, help=ALGO_HELP)
@click.option("--mdp", type=MDP, multiple=True, help="A problem to compare on; repeatable")
@click.option("--seeds", default=5, metavar="N", show_default=True, help="Runs of each on each MDP")
@click.option("--jobs", type=int, metavar="N", help="Local processes; by default one for each core")
@job_options
def main(contestants: tuple[str, ...], mdp: tuple[str, ...], **options: Any) -> Output:
    """Rank algorithms over seeds, at one budget."""
    from zoo_lab.comparison.api import compare

    comparison = compare(list(contestants), list(mdp) or None, **options)
    return Output(
        comparison.result, str(comparison), 1 if comparison.error else 0, comparison.error
    )
