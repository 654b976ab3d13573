"""`zoo check`."""

import textwrap

import click

from zoo_core.cli.completion import ALGORITHM
from zoo_core.cli.output import Output
from zoo_core.cli.subcommand import Subcommand
from zoo_core.runs.summary import counted

EXAMPLES = """
zoo check my-algorithm
zoo check learner.py:MyLearner
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("algorithm", type=ALGORITHM, help="A registered name, or path.py:Class")
def main(algorithm: str) -> Output:
    """Check that an algorithm keeps the contract of a learner."""
    from tqdm import tqdm

    from zoo_core.testing.checks import checks_for
    from zoo_core.testing.trial import CheckFailed

    outcomes, lines = [], []
    for check in tqdm(checks_for(algorithm), leave=False, disable=None, unit="check"):
        problem = None
        try:
            check()
        except CheckFailed as failure:
            problem = str(failure)
        outcomes.append({"name": check.name, "passed": problem is None, "problem": problem})
        lines.append(f"{'FAILED' if problem else 'ok':8}{check.name}")
        lines += [" " * 8 + line for line in textwrap.wrap(problem or "", 92)]
    failed = sum(not outcome["passed"] for outcome in outcomes)
    lines.append(f"{counted(len(outcomes), 'check')}, {failed} failed")
    data = {"algorithm": algorithm, "passed": not failed, "checks": outcomes}
    return Output(data, "\n".join(lines), exit_code=1 if failed else 0)
