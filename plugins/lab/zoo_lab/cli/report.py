"""`zoo report`."""

import click

from zoo_core.cli import (
    PATH,
    Output,
    Subcommand,
)
from zoo_core.runs import shown

EXAMPLES = """
zoo report runs/ppo-CartPole-v1-seed0            writes report.html in the run's folder
zoo report runs/compare-CartPole-v1-1f0c3a9e     a comparison or a tuning
zoo report runs/api-* runs/cpi-* --out garnets.html
"""
RUN_HELP = "A run folder or its MLflow run id, a comparison, a tuning, or a folder of runs"
OUT_HELP = "The page; by default report.html, in the folder if one is given and else here"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...", help=RUN_HELP)
@click.option("--out", type=PATH, metavar="FILE", help=OUT_HELP)
@click.option("--no-track", is_flag=True, help="Do not attach it in MLflow")
def main(runs: tuple[str, ...], out: str | None, no_track: bool) -> Output:
    """Write a page of curves, diagnosis and maps."""
    from zoo_lab.reporting.api import report

    page = report(list(runs), out=out, track=not no_track)
    return Output({"report": str(page)}, f"Wrote {shown(page)}. Open it in any browser.")
