"""`zoo trust`."""

import argparse

from zoo_core.cli.output import Output

EXAMPLES = """
zoo trust theirs/runs/first     after reading the code that it names
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of runs")


def main(arguments: argparse.Namespace) -> Output:
    """Allow the code, and list it."""
    from zoo_core.runs.loading import trust

    names = sorted({name for run in arguments.runs for name in trust(run)})
    text = "\n".join(f"Allowed {name}" for name in names) or "No code is named there."
    return Output({"allowed": names}, text)
