"""`zoo eval`."""

import argparse

from zoo_core.cli import options
from zoo_core.cli.output import Output
from zoo_core.runs.summary import evaluation_summary

EXAMPLES = """
zoo eval runs/ppo-CartPole-v1-seed0 --episodes 500
zoo eval policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false
zoo eval runs/cql-log-seed0 --dataset next-month.csv
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("mdp", nargs="?", metavar="MDP", help="by default, the one it learned on")
    text = "how many to play (default: 100, or fewer if they are long)"
    parser.add_argument("--episodes", type=int, metavar="N", help=text)
    parser.add_argument("--dataset", metavar="FILE", help="judge it on this log, with no simulator")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--gamma", type=float, metavar="G", help="by default, that of the run")
    parser.add_argument("--stochastic", action="store_true", help="draw actions; skip the mode")
    options.add_mdp_arguments(parser)
    options.add_column_options(parser)


def main(arguments: argparse.Namespace) -> Output:
    """Evaluate, and summarise."""
    from zoo_core.runs.evaluation import evaluate

    result = evaluate(
        arguments.run,
        arguments.mdp,
        dataset=arguments.dataset,
        columns=options.column_options(arguments),
        mdp_args=options.mdp_arguments(arguments),
        episodes=arguments.episodes,
        seed=arguments.seed,
        gamma=arguments.gamma,
        stochastic=arguments.stochastic,
    )
    return Output(result, evaluation_summary(result))
