"""Gathers the part of the page that is for the person who decides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import Run
from zoo_core.runs import number, shown
from zoo_lab.reporting import verdict
from zoo_lab.rules.wording import action_name

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#6f4c9b", "#d55e00", "#56b4e9", "#8c6d31")
OTHERS = "#9a9a9a"
MOST_COLUMNS, MOST_NAMED = 10, 12
SLIGHT = 0.02
"""A column with less than this share of the first one's influence is only named."""


def share(value: float) -> str:
    """A percentage that never rounds to nothing or to everything."""
    if 0 < value < 0.001 or 0.999 < value < 1 - 1e-9:
        return "under 0.1%" if value < 0.5 else "over 99.9%"
    return f"{value:.1%}".replace(".0%", "%") if not 0.1 <= value <= 0.99 else f"{value:.0%}"


class Palette:
    """The commonest actions have a colour each, and the others share one."""

    def __init__(self, mix: Mapping[str, Any]) -> None:
        self.names, self.discrete = mix["actions"], mix["discrete"]
        order = np.argsort(-np.maximum(mix["today"], mix["advised"]), kind="stable")
        self.shown = sorted(order[: len(COLOURS)].tolist())
        self.colours = {self.names[at]: COLOURS[rank] for rank, at in enumerate(self.shown)}

    def parts(self, values: Sequence[float]) -> list[dict[str, Any]]:
        """A share for each of those."""
        parts = [(self.names[at], COLOURS[n], values[at]) for n, at in enumerate(self.shown)]
        if self.discrete and len(values) > len(parts):
            parts.append(("all others", OTHERS, float(np.delete(values, self.shown).sum())))
        return [{"name": name, "colour": colour, "value": value} for name, colour, value in parts]

    def colour(self, action: Any) -> str:
        """Of an action's label."""
        return self.colours.get(str(action), OTHERS) if self.discrete else COLOURS[0]


def decision(run: Run, found: Mapping[str, Any]) -> dict[str, Any]:
    """From what `explain` found."""
    terms, advice, mix = verdict.Terms.of(run), found["advice"], found["mix"]
    head = verdict.verdict(run, found, terms)
    palette = Palette(mix) if mix else None
    advised = head["state"] in ("better", "unproven", "costly")
    return {
        **head,
        "terms": terms,
        "policy": "Advised" if advised else "This policy",
        "basis": verdict.basis(run, found, terms),
        "findings": [each for each in run.record["findings"] if _matters(each, head)],
        "lacking": found["lacking"],
        "candidates": verdict.candidates(advice),
        "limits": verdict.limits(advice),
        "palette": palette,
        "mix": palette and _mix(found, palette, head["state"] == "keep"),
        "changed": mix and mix["changed"],
        "changes": found["changes"],
        "columns": _columns(found["columns"]),
        "tree": found["tree"] and _tree(found),
        "run": shown(run.path),
        "share": share,
        "number": number,
        "action_name": action_name,
    }


def _matters(finding: str, head: Mapping[str, Any]) -> bool:
    """What was pooled and fitted is for the analyst. Any other finding may bear on the decision."""
    routine = ("Pooled,", "Kept,", "Values are fitted", "Keep today's", "This policy keeps")
    return not finding.startswith(routine) and finding not in head["sentences"]


def _mix(found: Mapping[str, Any], palette: Palette, kept: bool) -> dict[str, Any]:
    mix, estimate = found["mix"], found["verdict"]
    series = {"today": mix["today"]} | ({} if kept else {"advised": mix["advised"]})
    # Where the policy leads is estimated, so it needs a log that can judge the policy.
    followed = found["followed"] if estimate and estimate["reliable"] else None
    if followed and abs(np.subtract(followed, mix["advised"])).max() >= 0.01:
        series["followed"] = followed
    parts = {key: palette.parts(values) for key, values in series.items()}
    limits = (found["advice"] or {}).get("limits", {})
    rows = [
        part
        | {"bars": {key: each[at]["value"] for key, each in parts.items()}}
        | {"limit": limits.get(part["name"])}
        | {"ranges": {key: each[palette.shown[at]] for key, each in mix.get("ranges", {}).items()}}
        for at, part in enumerate(parts["today"])
    ]
    return {"rows": rows, "series": list(series)}


def _columns(columns: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    if not columns:
        return None
    most = columns[0]["influence"]
    used = [each for each in columns[:MOST_COLUMNS] if each["influence"] > SLIGHT * most]
    rest = columns[len(used) :]
    groups = {
        "less": [each["name"] for each in rest if each["influence"]],
        "outcome_only": [
            each["name"] for each in rest if each["predicts"] and not each["influence"]
        ],
        "unused": [each["name"] for each in rest if not (each["predicts"] or each["influence"])],
    }
    return {"used": used, "most": most} | {key: _listed(names) for key, names in groups.items()}


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more} more" if more > 1 else ", ".join(names)


def _tree(found: Mapping[str, Any]) -> dict[str, Any]:
    tree, full = found["tree"], found["verdict"]
    rows = []
    if tree["estimate"] and full and not tree["is_the_policy"]:
        rows = [("These rules", tree["estimate"], True), ("The full policy", full, False)]
        if (best := full.get("constant")) and not found["advice"] and len(tree["rules"]) > 1:
            rows.append((f"Always {action_name(best['action'])}", best, False))
    file = tree["policy"] and shown(Path(tree["policy"]))
    return {**tree, "gains": rows and verdict.intervals(rows), "file": file}
