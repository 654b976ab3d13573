"""Measures the cases, keeps each seed's number in measured/, and writes docs/results.md."""

import argparse
import importlib
import json
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

from benchmarks.results import Case
from zoo_core.runs import number
from zoo_core.storage import write_atomically

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "results.md"
MODULES = [module.name for module in pkgutil.iter_modules([str(HERE)]) if module.name[0] != "_"]
HEADER = """\
| Algorithm | Problem | Conditions | Measure | Seeds | Result | Range | Goal | Published |
|---|---|---|---|---|---|---|---|---|"""


def load(name: str) -> ModuleType:
    """A module of cases."""
    return importlib.import_module(f"benchmarks.results.{name}")


def stored(name: str) -> dict[str, list[float]]:
    """The number of each seed, by case."""
    path = HERE / "measured" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def store(name: str, case: Case, numbers: list[float]) -> None:
    """Replace one case's numbers, and forget cases that no longer exist."""
    known = stored(name) | {case.name: numbers}
    names = [each.name for each in load(name).CASES if each.name in known]
    lines = ",\n".join(f" {json.dumps(each)}: {json.dumps(known[each])}" for each in names)
    write_atomically(HERE / "measured" / f"{name}.json", f"{{\n{lines}\n}}\n")


def row(case: Case, numbers: list[float]) -> str:
    """A line of the table."""
    goals = {"≥": case.at_least, "≤": case.at_most}
    goal = ", ".join(f"{sign} {number(at)}" for sign, at in goals.items() if at is not None)
    result = spread = "not measured"
    if numbers:
        result = f"**{number(case.statistic(numbers))}**"
        result += f" ({case.statistic.__name__})" if len(numbers) > 1 else ""
        spread = f"{number(min(numbers))} to {number(max(numbers))}" if len(numbers) > 1 else ""
        spread = "" if case.statistic is sum else spread
        goal += "" if case.reaches(numbers) else " (missed)"
    measure = case.measure.replace("return_mean", "return").replace("_", " ")
    about = [f"`{case.algorithm}`", case.problem, case.conditions, measure, str(len(numbers))]
    return f"| {' | '.join([*about, result, spread, goal, case.published])} |"


def page() -> str:
    """The page, with its tables made anew from the stored numbers."""
    sections = []
    for name in MODULES:
        rows = [row(case, stored(name).get(case.name, [])) for case in load(name).CASES]
        method = (load(name).__doc__ or "").strip()
        sections.append("\n".join([f"## {load(name).TITLE}\n", f"{method}\n", HEADER, *rows]))
    introduction = PAGE.read_text().partition("\n## ")[0]
    return introduction + "\n" + "\n\n".join(sections) + "\n"


def main() -> int:
    """Measure, and fail if a goal is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"of {', '.join(MODULES)} (default: all)")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--keep", action="store_true", help="measure only seeds that are missing")
    parser.add_argument("--no-page", action="store_true", help="leave docs/results.md as it is")
    arguments = parser.parse_args()
    missed = 0
    for name in arguments.modules or MODULES:
        for case in load(name).CASES:
            if re.search(arguments.only, case.name):
                numbers = stored(name).get(case.name, []) if arguments.keep else []
                for seed in range(len(numbers), case.seeds):
                    numbers.append(float(f"{case.run(seed):.7g}"))
                    store(name, case, numbers)
                print(row(case, numbers), flush=True)
                missed += not case.reaches(numbers)
    if not arguments.no_page:
        write_atomically(PAGE, page())
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
