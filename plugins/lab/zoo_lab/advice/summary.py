"""The advice as plain values, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from zoo_core.cli import table
from zoo_lab.advice.candidates import CONSTANT, SORTS, TREE
from zoo_lab.advice.choice import Entry, choose, leader
from zoo_lab.offpolicy.appraisal import Appraisal, rounded, worded, wrapped
from zoo_lab.offpolicy.bootstrap import CONFIDENCE

TODAY = "today's decisions"
OUTLINE = (
    *("verdict", "reliable", "value", "interval", "gain", "gain_interval", "horizon", "episodes"),
    *("whole_value", "whole_interval", "whole_gain", "whole_gain_interval", "whole_horizon"),
    "weight_beyond",
)
KEEP = (
    "Keep today's decisions: no candidate was shown to beat them. This policy only imitates them, "
    "and is no advice."
)
UNPROVEN = (
    "This policy keeps the limits, which today's decisions do not. It was not shown to beat them."
)


@dataclass(frozen=True)
class Outcome:
    """All that an advisor found."""

    entries: Sequence[Entry]
    chosen: Entry | None
    tree: Entry | None
    """The tree that imitates a chosen learner, for the report."""
    unlimited: Sequence[Entry]
    skipped: Mapping[str, str]
    limits: Mapping[str, float]
    exceeded: Sequence[str]
    """The actions that today's decisions take more often than their limits allow."""
    folds: int
    obstacle: str | None
    logged: Appraisal

    @property
    def caution(self) -> str | None:
        """For whoever loads a policy that is not proven."""
        return KEEP if self.chosen is None else None if self.chosen.better else UNPROVEN

    @property
    def notes(self) -> list[str]:
        """Why candidates were set aside. Unlike the estimates, notes never go to a tracker."""
        failed = ((each.candidate.name, each.error) for each in self.entries)
        return [f"Set aside, {name}: {error.rstrip('.')}." for name, error in failed if error]

    def estimates(self) -> dict[str, Any]:
        """The choice, and the verdict on it."""
        chosen, cost = self.chosen, self._cost()
        advice = {
            "keep": chosen is None,
            "choice": chosen.candidate.name if chosen else TODAY,
            "reason": self._reason(),
            "folds": self.folds,
            "candidates": [_row(each) | {"chosen": each is chosen} for each in self.entries],
            "tree": _outline(self.tree),
            "skipped": dict(self.skipped),
            "limits": dict(self.limits),
            "exceeded_today": list(self.exceeded),
            "cost_of_limits": cost,
            "summary": self._text(cost),
        }
        if chosen:
            return {"advice": advice, "off-policy": chosen.report}
        constants = (each.report["constant"] for each in self.entries if each.report)
        verdict = self.logged.plain() | {
            "reason": advice["reason"],
            "constant": next(constants, None),
            "summary": "Verdict: the data cannot tell. No candidate is shown to be better.",
        }
        return {"advice": advice | {"next": "zoo report {}"}, "off-policy": verdict}

    def _reason(self) -> str:
        chosen, best = self.chosen, leader(self.entries)
        if self.obstacle:
            return f"This log can show no policy to be better: {self.obstacle}."
        if chosen is None and best is None:
            return "The log cannot judge any candidate."
        assert best is not None
        if chosen is None:
            return (
                f"No candidate is shown to beat them. The closest is {best.candidate.name}, with a "
                f"gain of {_worded(best)}."
            )
        if not chosen.better:
            worse = chosen.report and chosen.report["verdict"] == "worse"
            standing = "worse than" if worse else "not shown to beat"
            return (
                f"It is the best that keeps the limits, and is {standing} {TODAY}: its gain is "
                f"{_worded(chosen)}."
            )
        reason = f"It beats {TODAY}, by {_worded(chosen)}."
        best = max((e for e in self.entries if e.reliable), key=lambda e: e.gain.value)
        if best.gain.value <= chosen.gain.value + 0.01 * abs(chosen.gain.value):
            return reason
        name = best.candidate.name
        own, other = (SORTS.index(each.candidate.sort) for each in (chosen, best))
        if best.better and chosen.candidate.sort in (CONSTANT, TREE) and own < other:
            return f"{reason} The data do not separate it from {name}, and it is simpler."
        return f"{reason} The larger gain of {name} is less certain."

    def _cost(self) -> dict[str, Any] | None:
        """What would have been advised without the limits, against what is advised."""
        if not self.limits or self.obstacle:
            return None
        free, chosen = choose(self.unlimited), self.chosen
        cost = free.over(chosen) if free and chosen else free.gain if free else None
        if chosen and not free:
            cost = replace(chosen.gain, value=-chosen.gain.value, draws=-chosen.gain.draws)
        return {
            "choice_without": free.candidate.name if free else TODAY,
            "without": _outline(free),
            "with": _outline(chosen),
            "cost": cost.value if cost else 0.0,
            "cost_interval": list(cost.interval()) if cost else [0.0, 0.0],
        }

    def _text(self, cost: Mapping[str, Any] | None) -> str:
        lines = [f"Advice: {_action(self.chosen)}.", wrapped(self._reason())]
        if self.exceeded:
            lines.append(
                wrapped(f"Today's decisions exceed the limit on {', '.join(self.exceeded)}.")
            )
        if cost:
            amount, other = worded(cost["cost"], *cost["cost_interval"]), cost["choice_without"]
            lines.append(wrapped(f"The limits cost {amount}, against {other} without them."))
        if not self.entries:
            return "\n".join(lines)
        rows = [("", "gain", f"{CONFIDENCE:.0%} interval", "")]
        rows += [_cells(each, each is self.chosen) for each in self.entries]
        lines += ["", f"Gain over {TODAY}, with intervals that hold for all at once"]
        lines.append(table(rows, "  "))
        doubts = {
            each.candidate.name: _doubt(each)
            for each in self.entries
            if each.report and not (each.reliable or each.error)
        }
        notes = [f"{names}: {why[0].lower()}{why[1:]}" for names, why in _grouped(doubts)]
        if skipped := [f"{names} ({why})" for names, why in _grouped(self.skipped)]:
            notes.append(f"Not tried: {'; '.join(skipped)}.")
        return "\n".join([*lines, *(wrapped(note, "  - ") for note in notes)])


def _grouped(reasons: Mapping[str, str]) -> list[tuple[str, str]]:
    """The names that share each reason."""
    return [
        (", ".join(name for name in reasons if reasons[name] == why), why)
        for why in dict.fromkeys(reasons.values())
    ]


def _action(entry: Entry | None) -> str:
    if entry is None:
        return f"keep {TODAY}"
    name, sort = entry.candidate.name, entry.candidate.sort
    if sort == CONSTANT:
        return name.replace("always", "always choose", 1)
    return f"follow {name} of rules" if sort == TREE else f"follow the policy that {name} learned"


def progress_line(entry: Entry) -> str:
    """One candidate, as soon as it is known."""
    found = f"gain {_worded(entry)}" if entry.reliable else _cells(entry, False)[-1]
    return f"Tried {entry.candidate.name}: {entry.error or found}"


def _outline(entry: Entry | None) -> dict[str, Any] | None:
    return {key: entry.report[key] for key in OUTLINE} if entry and entry.report else None


def _row(entry: Entry) -> dict[str, Any]:
    candidate = entry.candidate
    return (_outline(entry) or dict.fromkeys(OUTLINE)) | {
        "name": candidate.name,
        "kind": candidate.sort,
        "algorithm": candidate.algorithm,
        "settings": candidate.settings,
        "reliable": entry.reliable,
        "doubt": None if entry.reliable else _doubt(entry),
    }


def _doubt(entry: Entry) -> str:
    if entry.error or not entry.report:
        return "Set aside, for the reason in the run's notes."  # An error may quote the log.
    return str(entry.report["reason"])


def _figures(entry: Entry) -> tuple[float, float, float, float]:
    report = entry.report
    assert report is not None
    low, high = report["whole_gain_interval"]
    return report["whole_gain"], low, high, report["logged_value"]


def _worded(entry: Entry) -> str:
    return worded(*_figures(entry))


def _cells(entry: Entry, chosen: bool) -> tuple[str, str, str, str]:
    name = entry.candidate.name
    if not entry.reliable or entry.report is None:
        return name, "-", "", "set aside" if entry.error else "the log cannot judge it"
    value, low, high = rounded(*_figures(entry))
    return name, value, f"{low} to {high}", entry.report["verdict"] + ", advised" * chosen
