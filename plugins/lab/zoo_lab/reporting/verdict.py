"""The verdict on a policy from a log and what it rests on, in words for the person who decides."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core import Run
from zoo_core.runs import counted
from zoo_core.storage import IN_MEMORY
from zoo_lab.offpolicy.appraisal import percent, rounded
from zoo_lab.rules.wording import action_name

HEADLINES = {
    "better": "This policy beats today's decisions",
    "worse": "Keep today's decisions: this policy is worse",
    "cannot tell": "Keep today's decisions: this policy is not shown to be better",
    "unproven": "This policy keeps the limits, but is not shown to beat today's decisions",
    "costly": "This policy keeps the limits, and is worse than today's decisions",
    "keep": "Keep today's decisions",
    "none": "This policy has not been judged",
}
VERDICTS = {"better": "better", "worse": "worse", "cannot tell": "may be no different"}
KINDS = {
    "tree": "A small tree, as a candidate of its own",
    "learner": "Learned by {}",
    "variant": "Learned by {}",
}
METHODS = {
    "dr": "The cases in which today's decisions happened to agree with the policy are weighted "
    "up, and a model of the outcomes fills in the rest (doubly robust estimation).",
    "fqe": "A model of how each decision changes what follows is fitted to the log, and corrected "
    "by the outcomes that it misses (fitted Q evaluation).",
}
PROPENSITIES = {
    "logged": "The log records how likely each decision was, so like is compared with like.",
    "estimated": "The log does not record how likely each decision was, so that is estimated. "
    "This assumes that the columns hold everything that swayed both a decision and its outcome.",
}
BEYOND = re.compile(r"(\S+) of the discounted weight lies beyond the ([\d,]+) recorded steps?, .*")
UNVALUED = (
    r"\1 of what counts would happen after the \2 steps that the log shows of an episode, and the "
    "log cannot say how that goes. A shorter view, with a lower --gamma, may let it."
)


@dataclass(frozen=True)
class Terms:
    """What the user calls the outcome and an episode. A cost is shown as one, and so its saving."""

    outcome: str
    unit: str
    is_cost: bool

    @classmethod
    def of(cls, run: Run) -> "Terms":
        """From the flags of a run."""
        columns, sizes = run.config["columns"], run.result["dataset"]
        single = sizes["episodes"] == sizes["transitions"]
        named = "held_out_groups" not in sizes and columns.get("episode")
        unit = "decision" if single else named or "episode"
        outcome = columns.get("cost") or columns.get("reward") or "reward"
        outcome = outcome if outcome in ("cost", "reward") else f"“{outcome}”"
        return cls(outcome, unit, bool(columns.get("cost")))

    @property
    def noun(self) -> str:
        """The name of an improvement."""
        return "saving" if self.is_cost else "gain"

    @property
    def gain(self) -> str:
        """The same, with its units."""
        return f"{self.noun.capitalize()} in {self.outcome} per {self.unit}"


def whole(estimate: Mapping[str, Any], key: str) -> Any:
    """A figure for the whole objective. Version 1 had only those of the recorded steps."""
    return estimate.get(f"whole_{key}", estimate.get(key))


def verdict(run: Run, found: Mapping[str, Any], terms: Terms) -> dict[str, Any]:
    """The headline, a few sentences, and the main figures."""
    estimate, advice = found["verdict"], found["advice"]
    state = estimate["verdict"] if estimate else "none"
    if advice and state != "better":
        state = "keep" if advice["keep"] else "costly" if state == "worse" else "unproven"
    view: dict[str, Any] = {"state": state.replace(" ", "-"), "headline": HEADLINES[state]}
    if state == "better" and (tree := found["tree"]) and tree["agreement"] == 1:
        first, *others = tree["rules"]
        if not (others or first["capped"]):
            only = action_name(first["action"])
            view["headline"] = f"Always choosing “{only}” beats today's decisions"
    if estimate is None:
        why = [each for each in run.record["findings"] if each.startswith("There is no verdict")]
        return view | {"sentences": [*why, "Do not act on it yet."], "figures": []}
    if state == "keep":
        tried = any(each["reliable"] for each in advice["candidates"])
        first = (
            "No alternative that was tried is shown to beat them. That does not prove them the "
            "best: more episodes, or a trial that varies the decisions, could show more."
        )
        doubts = [_plainly(each["doubt"]) for each in advice["candidates"] if not tried]
        why = [advice["reason"], *statistics.multimode(doubts)[:1]]
        return view | {"sentences": [first] if tried else why, "figures": []}
    if not estimate["reliable"]:
        why = ["The log cannot judge it.", _plainly(estimate["reason"])]
        return view | {"sentences": why, "figures": []}
    ends, sign = whole(estimate, "gain_interval"), -1 if terms.is_cost else 1
    gain, low, high = rounded(whole(estimate, "gain"), *ends)
    today, value = (whole(estimate, key) for key in ("logged_value", "value"))
    today_text, value_text = (rounded(sign * each, *ends)[0] for each in (today, value))
    # A percentage of something that may be near zero says nothing.
    least, most = estimate["logged_interval"]
    firm = sign * today > 2 * (most - least) and sign * value > 0
    relative = (value - today) / abs(today) if firm else None
    confidence = f"{estimate['confidence']:.0%} interval"
    moved = "raise" if (value > today) != terms.is_cost else "lower"
    by = f", or by {percent(abs(relative))}" if relative else ""
    sentences = [
        f"Following it is estimated to {moved} {terms.outcome} per {terms.unit} from "
        f"{today_text} to {value_text}{by}."
    ]
    if today_text == value_text:
        sentences = [f"It is estimated to leave {terms.outcome} per {terms.unit} at {today_text}."]
    elif estimate["verdict"] == "cannot tell":
        sentences.append("A difference of that size could be chance.")
    figures = [(terms.gain, gain, f"{confidence}: {low} to {high}")]
    if found["mix"]:
        figures.append(("Decisions that change", percent(found["mix"]["changed"]), "in the log"))
    sizes = run.result["dataset"]
    judged = f"{'Decisions' if terms.unit == 'decision' else 'Episodes'} it was judged on"
    figures.append((judged, f"{estimate['episodes']:,}", f"of {sizes['episodes']:,} in the log"))
    return view | {"sentences": sentences, "figures": figures}


def _plainly(reason: str) -> str:
    """The analyst's part has the estimator's own words."""
    return BEYOND.sub(UNVALUED, reason)


def basis(run: Run, found: Mapping[str, Any], terms: Terms) -> list[tuple[str, str]]:
    """What the verdict rests on, each point under a word or two."""
    estimate, advice, sizes = found["verdict"], found["advice"], run.result["dataset"]
    place = run.config["dataset"]
    source = "" if place.startswith(IN_MEMORY) else f" from {Path(place).name}"
    single = sizes["episodes"] == sizes["transitions"]
    within = "" if single else f", in {counted(sizes['episodes'], 'episode')}"
    within += f", one for each {terms.unit}" * (not single and terms.unit != "episode")
    points = [("The log", f"{counted(sizes['transitions'], 'decision')}{source}{within}.")]
    if estimate is None:
        return points
    if (steps := whole(estimate, "horizon")) > 1:
        discount = run.config["gamma"]
        fading = f" Each step counts {discount:g} times as much as the one before." * (discount < 1)
        span = "" if advice and advice["keep"] else f", over up to {steps:,} steps"
        total = f"The total {terms.outcome} of each {terms.unit}{span}."
        points.append(("What counts", total + fading))
    if advice is None:
        held = f"{estimate['episodes']:,} of them were kept from the learner"
        points.append(("A fair test", f"{held}, and the policy is judged on those alone."))
    elif advice["candidates"]:
        fair = (
            f"The log was cut into {advice['folds']} parts, and each was judged with a policy that "
            "learned only from the rest. The intervals allow for having tried several."
        )
        points.append(("A fair test", fair))
    if estimate["reliable"] and not (advice and advice["keep"]):
        points.append(("The estimate", METHODS[estimate["recommended"]]))
        if estimate["propensities"]:
            points.append(("Today's decisions", PROPENSITIES[estimate["propensities"]]))
        future = "It assumes that things go on as they did in the log."
        if whole(estimate, "horizon") > estimate["horizon"]:
            gain, low, high = rounded(estimate["gain"], *estimate["gain_interval"])
            future += (
                f" The log shows {counted(estimate['horizon'], 'step')} of an episode, over which "
                f"the {terms.noun} is {gain} ({low} to {high}). The rest is projected."
            )
        points.append(("The future", future))
    notes = [note for note in estimate["notes"] if "lies beyond the records" not in note]
    return points + [("Also", note) for note in notes]


def intervals(rows: Sequence[tuple[str, Mapping[str, Any], bool]]) -> dict[str, Any]:
    """Gains on one scale. A row has a name, an estimate and whether it stands out."""
    known = [whole(each, "gain_interval") for _, each, _ in rows if each["reliable"]]
    least, most = min([0, *(low for low, _ in known)]), max([0, *(high for _, high in known)])

    def place(value: float) -> float:
        return round(2 + 96 * (value - least) / (most - least or 1), 2)

    lines, doubts = [], dict[str, list[str]]()
    for name, estimate, marked in rows:
        if not estimate["reliable"]:
            why = estimate.get("doubt") or estimate.get("reason") or "The log cannot judge it."
            doubts.setdefault(_plainly(why), []).append(name)
            continue
        line = {"name": name, "marked": marked, "verdict": VERDICTS[estimate["verdict"]]}
        figures = (whole(estimate, "gain"), *whole(estimate, "gain_interval"))
        gain, low, high = rounded(*figures)
        at, start, end = map(place, figures)
        lines.append(
            line | {"gain": gain, "range": f"{low} to {high}", "at": at, "start": start, "end": end}
        )
    return {"zero": place(0), "lines": lines, "doubts": doubts}


def candidates(advice: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """What `advise` tried."""
    if not advice or not advice["candidates"]:
        return None
    rows = []
    for each in advice["candidates"]:
        name = KINDS.get(each["kind"], "{}").format(each["name"].replace(",", ", "))
        rows.append((name[0].upper() + name[1:], each, each["chosen"]))
    return intervals(rows)


def limits(advice: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The limits, and what they cost."""
    if not advice or not advice["limits"]:
        return None
    asked = [(name, f"{100 * share:g}%") for name, share in advice["limits"].items()]
    view = {"asked": asked, "exceeded": advice["exceeded_today"], "cost": None}
    if cost := advice["cost_of_limits"]:
        ends = cost["cost_interval"]
        view["cost"], view["low"], view["high"] = rounded(cost["cost"], *ends)
        view["free"] = cost["cost"] == 0 and ends[0] == ends[1]
        for key in ("with", "without"):  # Nothing stands for today's decisions.
            view[f"gain_{key}"] = rounded(cost[key]["whole_gain"] if cost[key] else 0, *ends)[0]
    return view
