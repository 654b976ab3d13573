"""`zoo tune`."""

import argparse
from typing import Any

from zoo_core import InputError, Range
from zoo_core.cli import Output, parse_pairs, parse_value
from zoo_lab.cli.options import add_job_options, job_options

EXAMPLES = """
zoo tune ppo Acrobot-v1 --trials 40 --steps 100000
zoo tune ppo my_env.py:make_env --set epochs=10 --search learning_rate=1e-5:1e-2:log
zoo tune dqn CartPole-v1 --search 'hidden=[[64,64],[256,256]]' --cluster tcp://host:8786 --jobs 16
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("algorithm", nargs="?", metavar="ALGO", help="see `zoo list`")
    parser.add_argument("mdp", nargs="?", metavar="MDP", help="as for `zoo train`")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="default: 20")
    text = "fresh seeds on which the winner is confirmed (default: 5)"
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help=text)
    text = "LOW:HIGH, LOW:HIGH:log or [A,B,...], beside the algorithm's own ranges; repeatable"
    parser.add_argument("--search", action="append", default=[], metavar="KEY=RANGE", help=text)
    parser.add_argument("--no-prune", action="store_true", help="run every trial to its end")
    add_job_options(parser, "trials at a time, on a cluster too (default: this machine's cores)")


def main(arguments: argparse.Namespace) -> Output:
    """Tune, and print what was found."""
    from zoo_lab.tuning.api import tune

    tuning = tune(
        arguments.algorithm,
        arguments.mdp,
        trials=arguments.trials,
        search={k: _range(k, v) for k, v in parse_pairs(arguments.search, "--search")},
        prune=not arguments.no_prune,
        **job_options(arguments),
    )
    return Output(tuning.result, str(tuning))


def _range(key: str, given: Any) -> Range | list[Any]:
    if isinstance(given, list):
        return given
    text = str(given)
    if text.startswith("[") and text.endswith("]") and text.count("[") == 1:
        return [parse_value(choice.strip()) for choice in text[1:-1].split(",")]
    try:
        low, high = map(float, text.removesuffix(":log").split(":"))
    except ValueError:
        raise InputError(
            f"--search {key} takes LOW:HIGH, LOW:HIGH:log or [A,B,...], not {text!r}."
        ) from None
    return Range(low, high, log=text.endswith(":log"))
