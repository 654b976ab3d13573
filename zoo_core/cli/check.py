"""`zoo check`."""

import argparse
import textwrap

from zoo_core.cli.output import Output
from zoo_core.runs.summary import counted

EXAMPLES = """
zoo check my-algorithm
zoo check learner.py:MyLearner
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("algorithm", metavar="ALGO", help="a registered name, or path.py:Class")


def main(arguments: argparse.Namespace) -> Output:
    """Run every check that applies."""
    from tqdm import tqdm

    from zoo_core.testing.checks import checks_for
    from zoo_core.testing.trial import CheckFailed

    outcomes, lines = [], []
    for check in tqdm(checks_for(arguments.algorithm), leave=False, disable=None, unit="check"):
        problem = None
        try:
            check()
        except CheckFailed as failure:
            problem = str(failure)
        outcomes.append({"name": check.name, "passed": problem is None, "problem": problem})
        lines.append(f"{'FAILED' if problem else 'ok':8}{check.name}")
        lines += textwrap.wrap(
            problem or "", 100, initial_indent=" " * 8, subsequent_indent=" " * 8
        )
    failed = sum(not outcome["passed"] for outcome in outcomes)
    lines.append(f"{counted(len(outcomes), 'check')}, {failed} failed")
    data = {"algorithm": arguments.algorithm, "passed": not failed, "checks": outcomes}
    return Output(data, "\n".join(lines), exit_code=1 if failed else 0)
