"""A subcommand is a click command. `Subcommand` adds `--json`."""

from typing import Any

import click

from zoo_core import InputError, TabularMDP, load_mdp
from zoo_core.cli import MDP, Output, Subcommand, mdp_arg_option, table


@click.command(cls=Subcommand, examples="zoo optimum machine --gamma 0.5 --gamma 0.99")
@click.argument("name", type=MDP)
@click.option("--gamma", "discounts", type=click.FloatRange(0, 1), multiple=True, help="Repeatable")
@mdp_arg_option
def optimum(name: str, discounts: tuple[float, ...], mdp_args: dict[str, Any]) -> Output:
    """Print the optimal value of a tabular MDP at each discount."""
    mdp = load_mdp(name, mdp_args)
    if not isinstance(mdp, TabularMDP):
        raise InputError(f"{name} has no table of transitions. Try machine or Taxi-v4.")
    values = {gamma: mdp.optimal_value(gamma) for gamma in discounts or [mdp.discount]}
    data = [{"gamma": gamma, "value": value} for gamma, value in values.items()]
    return Output(data, table([("GAMMA", "VALUE"), *values.items()]))
