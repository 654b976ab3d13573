"""`zoo eval`."""

from typing import Any

import click

from zoo_core.cli.completion import MDP, PATH
from zoo_core.cli.options import (
    column_options,
    mdp_arg_option,
    run_argument,
)
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.runs.summary import evaluation_summary

EXAMPLES = """
zoo eval runs/ppo-CartPole-v1-seed0 --episodes 500
zoo eval policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false
zoo eval runs/cql-log-seed0 --dataset next-month.csv
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@run_argument
@click.argument("mdp", type=MDP, required=False, help="By default, the one it learned on")
@click.option("--episodes", type=int, metavar="N", help="By default 100, or fewer if they are long")
@click.option("--dataset", type=PATH, metavar="FILE", help="Evaluate on this log, not in an MDP")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--gamma", type=float, metavar="G", help="The discount; by default, that of the run")
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@mdp_arg_option
@column_options()
def main(run: str, mdp: str | None, **options: Any) -> Output:
    """Measure a policy in an MDP or on a log."""
    from zoo_core.runs.evaluation import evaluate

    result = evaluate(run, mdp, **options)
    return Output(result, evaluation_summary(result))
