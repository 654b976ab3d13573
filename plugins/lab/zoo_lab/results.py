"""What `compare` and `tune` give: a parent folder, and its result in a few lines for people."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core import Run
from zoo_core.cli import table
from zoo_core.runs import counted, link_values, number, shown
from zoo_core.storage import IN_MEMORY

MOST_FAILURES_SHOWN = 10
STATES = ("pruned", "unreliable", "failed")


class Parent(Run):
    """A folder of runs. The keys of `result` are attributes too, such as `verdict`."""

    @property
    def result(self) -> dict[str, Any]:
        """What `--json` prints."""
        about = super().result
        kept = {key: about[key] for key in ("run", "status", "error")} | link_values(self.path)
        return kept | dict(self.record["result"])

    @property
    def groups(self) -> dict[str, list[Run]]:
        """The runs of each contestant, by its label."""
        names = self.record["result"].get("runs", {})
        return {label: [Run(self.path / name) for name in each] for label, each in names.items()}

    def _ending(self, *lines: tuple[str, str]) -> str:
        failures = self.result["failures"]
        failed = [("failed", f"{each['name']}: {each['error']}") for each in failures]
        if len(failed) > MOST_FAILURES_SHOWN:
            failed[MOST_FAILURES_SHOWN:] = [("failed", f"{len(failed) - MOST_FAILURES_SHOWN} more")]
        last = [*failed, *lines, ("report", f"zoo report {shown(self.path)}")]
        return f"{self.result['verdict']}\n{table(last, '  ')}"


class Comparison(Parent):
    """`winner` is a label or None; `problems` has a ranking for each problem."""

    def __str__(self) -> str:
        result = self.result
        *first, last = filter(None, [*result["problems"], result["overall"]])
        tables = [f"{ranking_text(each, result['seeds'])}\n  {each['verdict']}" for each in first]
        tables.append(ranking_text(last, result["seeds"]))
        if rows := improvement_rows(last):
            title = "The probability that a run of the row beats one of the column"
            tables.append(f"{title}\n{table(rows, '  ')}")
        return "\n\n".join([*tables, self._ending()])


class Tuning(Parent):
    """`settings` are the ones to use, and `file` has them for `--config`."""

    def __str__(self) -> str:
        result, file = self.result, shown(Path(self.result["file"]))
        trials = result["trials"]
        states = [trial["state"] for trial in trials]
        others = "".join(f", {states.count(s)} {s}" for s in STATES if s in states)
        complete = [trial for trial in trials if trial["state"] == "complete"]
        best = sorted(complete, key=lambda trial: trial["rank"])[:5]
        rows = [(t["number"], number(t["score"]), settings_text(t["settings"])) for t in best]
        title = f"{counted(len(trials), 'trial')}{others}; the best, on one seed each:"
        search = f"{title}\n{table([('trial', 'score', 'settings'), *rows], '  ')}"
        search = search if rows else f"{counted(len(trials), 'trial')}{others}."
        confirmation = ranking_text(result["confirmation"], result["seeds"], "fresh seed")
        steps = [("next", f"zoo train --config {file}")]
        if policy := result.get("policy"):
            steps = [("settings", file), ("next", f"zoo eval {shown(Path(policy))}")]
        ending = self._ending(*steps)
        return "\n\n".join([search, confirmation, ending])


def problem_name(config: Mapping[str, Any]) -> str:
    """The log or the MDP of a resolved config, without its folder."""
    names = [config[key].removeprefix(IN_MEMORY) for key in ("dataset", "mdp") if config[key]]
    return " in ".join(Path(name).name if Path(name).is_absolute() else name for name in names)


def settings_text(settings: Mapping[str, Any]) -> str:
    """As `--set` takes them, but shortened."""
    pairs = (f"{k}={f'{v:.3g}' if isinstance(v, float) else v}" for k, v in settings.items())
    return " ".join(pair.replace(" ", "") for pair in pairs) or "the defaults"


def heading(ranking: Mapping[str, Any], seeds: int, noun: str = "seed") -> str:
    """What was measured, and on what terms."""
    text = f"{ranking['name']}: {ranking['measure']}, {counted(seeds, noun)}"
    if ranking["steps"]:
        text += f", up to {counted(ranking['steps'], 'sample')} each"
    if ranking["logged_value"] is not None:
        text += f"; the logged policy has {number(ranking['logged_value'])}"
    return text


def cells(row: Mapping[str, Any]) -> list[str]:
    """A contestant's line: label, IQM, interval, samples, learning time and remarks."""
    counts = {"diverged": row["diverged"], "failed": row["lost"]} | row["flags"]
    counts["better than the logged policy"] = row.get("better", 0)
    counts.pop("divergence" if row["diverged"] else "", None)
    remarks = [f"{what} in {count} of {row['runs']}" for what, count in counts.items() if count]
    remarks += [] if row["reliable"] else ["a guess: the log does not support it"]
    samples = "-" if row["samples"] is None else f"{row['samples']:,}"
    return [
        row["label"],
        "-" if row["iqm"] is None else number(row["iqm"]),
        " to ".join(map(number, row["interval"] or [])) or "-",
        "reads the model" if row["reads_model"] and not row["samples"] else samples,
        "-" if row["seconds"] is None else f"{number(row['seconds'], 3)} s",
        "; ".join(remarks),
    ]


HEADER = ("", "IQM", "interval", "samples", "time", "")


def ranking_text(ranking: Mapping[str, Any], seeds: int, noun: str = "seed") -> str:
    """The table of one problem."""
    return f"{heading(ranking, seeds, noun)}\n{table([HEADER, *map(cells, ranking['rows'])], '  ')}"


def improvement_rows(ranking: Mapping[str, Any]) -> list[list[str]]:
    """The probability that each contestant beats each other, best first, with a row of headings."""
    beats = ranking["beats"]
    labels = [row["label"] for row in ranking["rows"] if row["label"] in beats]
    rows = [[a, *(f"{beats[a][b]:.0%}" if a != b else "-" for b in labels)] for a in labels]
    return [["", *labels], *rows] if len(labels) > 1 else []
