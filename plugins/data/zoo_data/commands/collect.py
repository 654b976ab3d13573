"""`zoo collect`."""

from pathlib import Path
from typing import Any

import click

from zoo_core.cli import (
    MDP,
    PATH,
    Output,
    Subcommand,
    mdp_arg_option,
)
from zoo_core.runs import counted, number, shown

EXAMPLES = """
zoo collect CartPole-v1 --steps 20000 --out random.csv
zoo collect CartPole-v1 --steps 50000 --policy runs/first --epsilon 0.2 --out good.parquet
zoo collect icu-sepsis --episodes 20000 --policy clinicians --out sepsis.parquet
zoo collect Pendulum-v1 --steps 50000 --policy runs/sac --noise 0.3 --out pendulum-v0
"""
OUT_HELP = "A .csv, .tsv or .parquet file; with no ending, a Minari folder"
POLICY_HELP = "A run, one of the MDP's own policies, or uniform (the default)"
NOISE_HELP = "The deviation of Gaussian noise on continuous actions, as a share of half their range"
NO_PROPENSITIES = "  note  these actions have no density, so no propensity is logged"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("name", type=MDP, help="As for `zoo train`")
@click.option("--out", type=PATH, required=True, metavar="FILE", help=OUT_HELP)
@click.option("--steps", type=int, metavar="N", help="How many transitions")
@click.option("--episodes", type=int, metavar="N", help="How many whole episodes")
@click.option("--policy", type=PATH, default="uniform", metavar="RUN", help=POLICY_HELP)
@click.option("--epsilon", default=0.0, metavar="E", help="The probability of a random action")
@click.option("--noise", default=0.0, metavar="S", help=NOISE_HELP)
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists")
@mdp_arg_option
def main(name: str, out: str, overwrite: bool, mdp_args: dict[str, Any], **options: Any) -> Output:
    """Write a log by running a policy."""
    from zoo_core import load_mdp
    from zoo_data.collecting import collect
    from zoo_data.writing import LOGS, check_destination, check_spaces, save_dataset

    path = Path(out).expanduser()
    check_destination(path, overwrite, LOGS)
    mdp = load_mdp(name, mdp_args)
    check_spaces(mdp.spaces, path)
    log = collect(mdp, **options)
    save_dataset(log, path, overwrite)
    mean, logged = float(log.returns().mean()), log.transitions.propensities is not None
    lines = [
        f"{shown(path)}: {counted(log.n_episodes, 'episode')}, {counted(len(log), 'transition')}, "
        f"mean return {number(mean)}",
        *([] if logged else [NO_PROPENSITIES]),
        f"  next  zoo data {shown(path)}",
    ]
    result = {"file": str(path), "episodes": log.n_episodes, "transitions": len(log)}
    return Output(result | {"return_mean": mean, "propensities": logged}, "\n".join(lines))
