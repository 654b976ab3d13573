"""Measures the cases, keeps each seed's number in measured/, and writes docs/results.md."""

import argparse
import importlib
import json
import pkgutil
import re
import statistics
import sys
from pathlib import Path
from types import ModuleType

from benchmarks.results import NOT_APPLICABLE, Case, share
from zoo_core.runs import number
from zoo_core.storage import write_atomically

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "results.md"
MODULES = [module.name for module in pkgutil.iter_modules([str(HERE)]) if module.name[0] != "_"]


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


def cells(case: Case, numbers: list[float]) -> dict[str, str]:
    """The cells of a case, by column. A count over seeds has a column to itself."""
    measure = case.measure.replace("return_mean", "return").replace("_", " ")
    result = f"**{number(case.statistic(numbers))}**" if numbers else "not measured"
    if case.statistic in (sum, share):
        counted = [each for each in numbers if each != NOT_APPLICABLE]
        return {measure.capitalize(): f"**{sum(counted):g}** of {len(counted)}"}
    spread = ""
    if len(numbers) > 1:
        result += f" ({case.statistic.__name__})" * (case.statistic is not statistics.median)
        spread = " to ".join(dict.fromkeys([number(min(numbers)), number(max(numbers))]))
    found = {"Measure": measure, "Seeds": str(len(numbers)), "Result": result, "Range": spread}
    return found | {"Published": case.published}


def section(name: str) -> str:
    """A module's method and table, without the columns that it leaves empty."""
    module, numbers = load(name), stored(name)
    rows: dict[tuple[object, ...], dict[str, str]] = {}
    for case in module.CASES:
        about = f"`{case.algorithm}`", case.problem, case.conditions
        labels = dict(zip(("Algorithm", "Problem", "Conditions"), about, strict=True))
        row = rows.setdefault((*about, case.statistic in (sum, share) or case.measure), labels)
        row |= cells(case, numbers.get(case.name, []))
    columns = dict.fromkeys(column for row in rows.values() for column in row)
    used = [column for column in columns if any(row.get(column) for row in rows.values())]
    lines = [used, ["---"] * len(used), *([row.get(c, "") for c in used] for row in rows.values())]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {module.TITLE}\n\n{(module.__doc__ or '').strip()}\n\n{table}"


def page() -> str:
    """The page, with its tables made anew from the stored numbers."""
    return "\n".join([PAGE.read_text().partition("\n## ")[0], *map(section, MODULES)])


def check(case: Case, numbers: list[float]) -> str:
    """A line that holds a result against its pass marks."""
    marks = {"at least": case.at_least, "at most": case.at_most}
    needs = "".join(f", needs {side} {number(at)}" for side, at in marks.items() if at is not None)
    status = "MISSED" if not case.reaches(numbers) else "ok" if needs else ""
    return f"{status:6}  {case.name}: {number(case.statistic(numbers))}{needs}"


def main() -> int:
    """Measure, and fail if a pass mark is missed."""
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
                print(check(case, numbers), flush=True)
                missed += not case.reaches(numbers)
    if not arguments.no_page:
        write_atomically(PAGE, page())
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
