"""`zoo tune`."""

from typing import Any

import click

from zoo_core import InputError, Range
from zoo_core.cli import (
    ALGORITHM,
    MDP,
    Output,
    Subcommand,
    parse_pairs,
    parse_value,
)
from zoo_lab.cli.options import job_options

EXAMPLES = """
zoo tune ppo Acrobot-v1 --trials 40 --steps 100000
zoo tune ppo my_env.py:make_env --set epochs=10 --search learning_rate=1e-5:1e-2:log
zoo tune dqn CartPole-v1 --search 'hidden=[[64,64],[256,256]]' --cluster tcp://host:8786 --jobs 16
"""
SEEDS_HELP = "Fresh seeds on which the winner is confirmed"
SEARCH_HELP = "LOW:HIGH, LOW:HIGH:log or [A,B,...], beside the algorithm's own ranges; repeatable"
JOBS_HELP = "Trials at a time, on a cluster too; by default this machine's cores"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, required=False, help="See `zoo list`")
@click.argument("mdp", type=MDP, required=False, help="As for `zoo train`")
@click.option("--trials", default=20, metavar="N", show_default=True, help="How many to try")
@click.option("--seeds", default=5, metavar="N", show_default=True, help=SEEDS_HELP)
@click.option("--search", multiple=True, metavar="KEY=RANGE", help=SEARCH_HELP)
@click.option("--no-prune", is_flag=True, help="Run every trial to its end")
@click.option("--jobs", type=int, metavar="N", help=JOBS_HELP)
@job_options
def main(search: tuple[str, ...], no_prune: bool, **options: Any) -> Output:
    """Search an algorithm's settings, and confirm the best."""
    from zoo_lab.tuning.api import tune

    ranges = {key: _range(key, given) for key, given in parse_pairs(search, "--search")}
    tuning = tune(search=ranges, prune=not no_prune, **options)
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
