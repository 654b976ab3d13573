"""`zoo play`."""

from pathlib import Path
from typing import Any

import click

from zoo_core.cli import (
    MDP,
    PATH,
    Output,
    Subcommand,
    mdp_arg_option,
    run_argument,
)
from zoo_core.runs import counted, number, shown

EXAMPLES = """
zoo play runs/ppo-CartPole-v1-seed0                     in a window, or else as text
zoo play runs/ppo-CartPole-v1-seed0 --out balance.gif
zoo play policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false --text
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@run_argument
@click.argument("mdp", type=MDP, required=False, help="By default, the one it learned on")
@click.option("--out", "--gif", type=PATH, metavar="FILE", help="Write a GIF, and open no window")
@click.option("--text", is_flag=True, help="Print each step, and open no window")
@click.option("--episodes", default=1, metavar="N", show_default=True, help="How many to play")
@click.option("--steps", default=1000, metavar="N", show_default=True, help="At most, per episode")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@mdp_arg_option
def main(run: str, mdp: str | None, **options: Any) -> Output:
    """Watch a policy, or write a GIF of it."""
    from zoo_lab.playing import play

    result = play(run, mdp, **options)
    lines = []
    for episode in result["episodes"]:
        cut = "" if episode["ended"] else ", cut short by --steps"
        steps = counted(episode["steps"], "step")
        lines += [*episode["text"], f"Return {number(episode['return'])} in {steps}{cut}."]
    if result["gif"]:
        lines.append(f"Wrote {shown(Path(result['gif']))}.")
    return Output(result, "\n".join(lines))
