"""`zoo trust`."""

import click

from zoo_core.cli.completion import PATH
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand

EXAMPLES = """
zoo trust theirs/runs/first     after reading the code that it names
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...")
def main(runs: tuple[str, ...]) -> Output:
    """Allow the code that someone else's run names. RUN may also be a folder of runs."""
    from zoo_core.runs.loading import trust

    names = sorted({name for run in runs for name in trust(run)})
    text = "\n".join(f"Allowed {name}" for name in names) or "No code is named there."
    return Output({"allowed": names}, text)
