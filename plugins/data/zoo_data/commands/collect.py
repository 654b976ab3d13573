"""`zoo collect`."""

import argparse
from pathlib import Path

from zoo_core.cli import Output, options
from zoo_core.runs import counted, number, shown

EXAMPLES = """
zoo collect CartPole-v1 --steps 20000 --out random.csv
zoo collect CartPole-v1 --steps 50000 --policy runs/first --epsilon 0.2 --out good.parquet
zoo collect icu-sepsis --episodes 20000 --policy clinicians --out sepsis.parquet
zoo collect Pendulum-v1 --steps 50000 --policy runs/sac --noise 0.3 --out pendulum-v0
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("mdp", metavar="MDP", help="as for `zoo train`")
    text = "a .csv, .tsv or .parquet file; with no ending, a Minari folder"
    add("--out", required=True, metavar="FILE", help=text)
    add("--steps", type=int, metavar="N", help="how many transitions")
    add("--episodes", type=int, metavar="N", help="how many whole episodes")
    text = "a run, one of the MDP's own policies, or uniform (default)"
    add("--policy", default="uniform", metavar="RUN", help=text)
    add("--epsilon", type=float, default=0.0, metavar="E", help="the chance of a random action")
    text = "the deviation of Gaussian noise on real actions, as a share of half their range"
    add("--noise", type=float, default=0.0, metavar="S", help=text)
    add("--stochastic", action="store_true", help="draw the policy's actions; skip the mode")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    options.add_mdp_arguments(parser)


def main(arguments: argparse.Namespace) -> Output:
    """Collect, write, and summarise."""
    from zoo_core import load_mdp
    from zoo_data.collecting import collect
    from zoo_data.writing import LOGS, check_destination, check_spaces, save_dataset

    path = Path(arguments.out).expanduser()
    check_destination(path, arguments.overwrite, LOGS)
    mdp = load_mdp(arguments.mdp, options.mdp_arguments(arguments))
    check_spaces(mdp.spaces, path)
    names = ("steps", "episodes", "policy", "epsilon", "noise", "stochastic", "seed")
    given = {name: getattr(arguments, name) for name in names}
    log = collect(mdp, **given)
    save_dataset(log, path, arguments.overwrite)
    mean, likely = float(log.returns().mean()), log.transitions.propensities is not None
    lines = [
        f"{shown(path)}: {counted(log.n_episodes, 'episode')}, {counted(len(log), 'transition')}, "
        f"mean return {number(mean)}",
        *([] if likely else ["  note  these actions have no density, so no propensity is logged"]),
        f"  next  zoo data {shown(path)}",
    ]
    result = {"file": str(path), "episodes": log.n_episodes, "transitions": len(log)}
    return Output(result | {"return_mean": mean, "propensities": likely}, "\n".join(lines))
