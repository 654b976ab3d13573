"""`zoo play`."""

import argparse
from pathlib import Path

from zoo_core.cli import Output, options
from zoo_core.runs import counted, number, shown

EXAMPLES = """
zoo play runs/ppo-CartPole-v1-seed0                     in a window, or else as text
zoo play runs/ppo-CartPole-v1-seed0 --out balance.gif
zoo play policy.safetensors FrozenLake-v1 --mdp-arg is_slippery=false --text
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("run", metavar="RUN", help=options.RUN_HELP)
    parser.add_argument("mdp", nargs="?", metavar="MDP", help="by default, the one it learned on")
    parser.add_argument("--out", "--gif", metavar="FILE", help="write this GIF, and open no window")
    parser.add_argument("--text", action="store_true", help="print each step, and open no window")
    parser.add_argument("--episodes", type=int, default=1, metavar="N", help="default: 1")
    text = "the most steps of an episode to show (default: 1000)"
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help=text)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--stochastic", action="store_true", help="draw actions; skip the mode")
    options.add_mdp_arguments(parser)


def main(arguments: argparse.Namespace) -> Output:
    """Play, and summarise."""
    from zoo_lab.playing import play

    names = ("out", "text", "episodes", "steps", "seed", "stochastic")
    chosen = {name: getattr(arguments, name) for name in names}
    result = play(arguments.run, arguments.mdp, mdp_args=options.mdp_arguments(arguments), **chosen)
    lines = []
    for episode in result["episodes"]:
        cut = "" if episode["ended"] else ", cut short by --steps"
        steps = counted(episode["steps"], "step")
        lines += [*episode["text"], f"Return {number(episode['return'])} in {steps}{cut}."]
    if result["gif"]:
        lines.append(f"Wrote {shown(Path(result['gif']))}.")
    return Output(result, "\n".join(lines))
