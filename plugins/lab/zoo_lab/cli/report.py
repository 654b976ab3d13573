"""`zoo report`."""

import argparse

from zoo_core.cli import Output
from zoo_core.runs import shown

EXAMPLES = """
zoo report runs/ppo-CartPole-v1-seed0            writes report.html in the run's folder
zoo report runs/compare-CartPole-v1-1f0c3a9e     a comparison or a tuning
zoo report runs/api-* runs/cpi-* --out garnets.html
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    text = "a run folder or its MLflow run id, a comparison, a tuning, or a folder of runs"
    parser.add_argument("runs", nargs="+", metavar="RUN", help=text)
    text = "the page (default: report.html, in the folder if one is given and else here)"
    parser.add_argument("--out", metavar="FILE", help=text)
    parser.add_argument("--no-track", action="store_true", help="do not attach it in MLflow")


def main(arguments: argparse.Namespace) -> Output:
    """Write the page, and say where it is."""
    from zoo_lab.reporting.api import report

    page = report(arguments.runs, out=arguments.out, track=not arguments.no_track)
    return Output({"report": str(page)}, f"Wrote {shown(page)}. Open it in any browser.")
