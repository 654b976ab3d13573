"""`zoo compare`."""

import argparse

from zoo_core.cli import Output
from zoo_lab.cli.options import add_job_options, job_options

EXAMPLES = """
zoo compare ppo trpo lspi --mdp CartPole-v1 --seeds 10
zoo compare ppo dqn --mdp CartPole-v1 --mdp Acrobot-v1 --steps 100000
zoo compare ppo ppo,learning_rate=0.003,hidden=32,32 best.toml --mdp my_env.py:make_env
zoo compare bc fqi cql iql --dataset log.csv
zoo compare ppo trpo --mdp Hopper-v5 --seeds 20 --cluster tcp://scheduler:8786
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    text = "a name, NAME,KEY=VALUE,... for settings of its own, or a TOML file"
    parser.add_argument("contestants", nargs="+", metavar="ALGO", help=text)
    parser.add_argument("--mdp", action="append", help="a problem to compare on; repeatable")
    text = "runs of each algorithm on each problem (default: 5)"
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help=text)
    add_job_options(parser, "processes on this machine (default: one for each core)")


def main(arguments: argparse.Namespace) -> Output:
    """Compare, and print the ranking."""
    from zoo_lab.comparison.api import compare

    comparison = compare(arguments.contestants, arguments.mdp, **job_options(arguments))
    return Output(
        comparison.result, str(comparison), 1 if comparison.error else 0, comparison.error
    )
