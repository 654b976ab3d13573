"""Decides whether the measures show a fault, and says so in a sentence with its remedy."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo_core.registry import install_command, registry
from zoo_core.runs import Plan, counted, fitting, number, offered_access
from zoo_lab.measures import estimate_in

Snapshot = Mapping[str, Any]

# Each is a share of its scale. docs/diagnosis.md gives the rules in words.
EXACT_EXCESS, SAMPLED_EXCESS = 0.1, 0.2
SLIGHT_FALL, DEEP_FALL, SAMPLED_FALL = 0.05, 0.2, 0.4
UNCOVERED_SHARE = 0.2


@dataclass(frozen=True)
class Evidence:
    """All that is known of a run at its end."""

    plan: Plan
    result: Mapping[str, Any]
    snapshots: Sequence[Snapshot]
    final: Mapping[str, Any]
    """The measures of the saved policy."""
    largest_reward: float
    horizon: float
    diverged: bool

    @property
    def harmless(self) -> bool:
        """Whether the model shows that the policy is within 1% of the best, whatever its faults."""
        final = self.final
        return "loss" in final and final["loss"] <= 0.01 * abs(final["earned"] + final["loss"])


def findings(evidence: Evidence) -> dict[str, str]:
    """A sentence for each fault, by its name."""
    plan = evidence.plan
    if symptom := divergence(evidence):
        return {"divergence": f"Divergence: {symptom}. Try {remedies(plan, step=True)}."}
    found = {}
    if plan.algorithm.goal == "control" and (symptom := overestimation(evidence)):
        advice = ("" if plan.split else "a longer run, or ") + remedies(plan, step=False)
        found["overestimation"] = f"Overestimation: {symptom}. Try {advice}."
    if plan.algorithm.goal in ("control", "imitation") and (symptom := oscillation(evidence)):
        found["oscillation"] = f"Oscillation: {symptom}. Try {remedies(plan, step=True)}."
    if symptom := poor_coverage(evidence):
        advice = f"more data, or {remedies(plan, step=False)}"
        found["poor coverage"] = f"Poor coverage: {symptom}. Try {advice}."
    return found


def late(snapshots: Sequence[Snapshot]) -> Sequence[Snapshot]:
    """The snapshots at the later half of a run; of a short run, all but the first."""
    last = snapshots[-1]["iteration"] if snapshots else 0
    return [each for each in snapshots if each["iteration"] > (last / 2 if last > 8 else 1)]


def exact_measures(snapshots: Sequence[Snapshot]) -> list[dict[str, float]]:
    """What the model showed, at those snapshots for which it was solved."""
    return [each["exact"] for each in snapshots if "exact" in each]


def divergence(evidence: Evidence) -> str | None:
    """Values far beyond what the rewards allow, and growing faster than linearly."""
    snapshots = [snapshot for snapshot in evidence.snapshots if "size" in snapshot]
    if evidence.diverged:  # The run's error has the figures.
        return "the estimates blew up, and the run was stopped"
    if not snapshots:
        return None
    possible = evidence.largest_reward * evidence.horizon
    first, last = snapshots[0]["size"], snapshots[-1]["size"]
    middle = (late(snapshots) or snapshots)[0]["size"]
    unbounded = last > 3 * middle or last > 1000 * possible > 0
    if unbounded and last > 10 * max(possible, first):
        return (
            f"the critic's values reached {number(last, 3)}, and the rewards allow at most "
            f"{number(possible, 3)}"
        )
    return None


def overestimation(evidence: Evidence) -> str | None:
    """An estimate above the true value, by more than noise and by enough to matter."""
    final = evidence.final
    if "believed" not in final or not evidence.largest_reward or evidence.harmless:
        return None
    believed, verb, share = final["believed"], "earns", SAMPLED_EXCESS
    if "loss" in final:
        earned, margin, share = final["earned"], 0.0, EXACT_EXCESS
    elif "earned" in final:
        earned, margin = final["earned"], 3 * final.get("gap_error", math.inf)
    else:
        earned, margin = _off_policy_value(evidence)
        verb = "is estimated, from held-out episodes, to earn"
    scale = max(abs(believed), abs(earned) if math.isfinite(earned) else 0, evidence.largest_reward)
    if believed - earned - margin > share * scale:
        return (
            f"the critic expects a discounted return of {number(believed, 3)}, and the policy "
            f"{verb} {number(earned, 3)}"
        )
    return None


def _off_policy_value(evidence: Evidence) -> tuple[float, float]:
    """The off-policy estimate, and how much more the policy may earn."""
    estimate, split = estimate_in(evidence.result), evidence.plan.split
    if not split or not split.held_out or None in estimate.get("interval", [None]):
        return 0.0, math.inf
    margin = estimate["interval"][1] - estimate["value"]
    if split.held_out.transitions.truncated.any():
        # The estimate may stop where the records do, and the critic counts what comes after.
        margin += evidence.plan.discount ** estimate["horizon"] * abs(evidence.final["believed"])
    return estimate["value"], margin


def oscillation(evidence: Evidence) -> str | None:
    """A policy that cycles, or whose value falls again and again or for good."""
    snapshots = evidence.snapshots
    cycles = [snapshot for snapshot in late(snapshots) if "cycle" in snapshot]
    if any("values" in snapshot for snapshot in snapshots):
        return _exact_falls(evidence, cycling=bool(cycles))
    if len(cycles) > 1 or (cycles and cycles[-1] is snapshots[-1]):
        ago = counted(cycles[-1]["cycle"], "iteration")
        return f"the policy cycles, and came back to where it had been {ago} before"
    return _sampled_falls(evidence)


def _exact_falls(evidence: Evidence, cycling: bool) -> str | None:
    """A gentle drift is forgiven, and so are early falls if the run settles at its best."""
    final = evidence.final
    end, optimum = max(final["earned"], final["earned_sampling"]), final["earned"] + final["loss"]
    if not math.isfinite(optimum):
        return None
    whole, later = evidence.snapshots, late(evidence.snapshots)
    every, recent = [*_values(whole), end], [*_values(later), end]
    span = max(optimum - min(every), 1e-6 * abs(optimum))
    slight, deep = SLIGHT_FALL * span, DEEP_FALL * span
    shortfall, falls = max(every) - end, drawdowns(every, slight)
    solved = evidence.result["converged"] and not cycling and shortfall <= slight / 5
    unsettled = not solved and (shortfall > slight or drawdowns(recent, slight))
    # Early on, a large gain is just learning; late, it makes up for a fall between two snapshots.
    drops = [-each["gain"] for each in exact_measures(whole)]
    drops += [each["gain"] for each in exact_measures(later)]
    repeated = falls and (cycling or (len(falls) > 1 and max(falls) > deep))
    if repeated and unsettled and max(drops, default=0) > slight:
        return _fell("value", falls)
    return _ended_lower("value", max(every), end) if shortfall > deep else None


def _values(snapshots: Sequence[Snapshot]) -> list[float]:
    return [value for each in snapshots for value in each.get("values", []) if math.isfinite(value)]


def _sampled_falls(evidence: Evidence) -> str | None:
    """From the returns while exploring, which are noisy: a level counts once it is held."""
    every = [each["return"] for each in evidence.snapshots if "return" in each]
    recent = [each["return"] for each in late(evidence.snapshots) if "return" in each]
    interval = evidence.result.get("return_interval")
    if len(every) < 6 or not interval:
        return None
    held = max(min(every[start : start + 3]) for start in range(len(every) - 2))
    noise = statistics.median(abs(b - a) for a, b in itertools.pairwise(every))
    spread = evidence.result["return_std"]
    material = max(SAMPLED_FALL * (max(every) - min(every)), 3 * noise, spread)
    if len(falls := drawdowns(recent, material)) > 1:
        return _fell("return", falls)
    collapsed = held - max(every[-1], interval[1]) > material
    return _ended_lower("return", held, evidence.result["return_mean"]) if collapsed else None


def _fell(what: str, falls: Sequence[float]) -> str:
    times = counted(len(falls), "time")
    return f"the policy's {what} fell at least {times}, by up to {number(max(falls), 3)}"


def _ended_lower(what: str, best: float, end: float) -> str:
    return f"the policy's {what} had reached {number(best, 3)}, and ends at {number(end, 3)}"


def drawdowns(values: Sequence[float], material: float) -> list[float]:
    """The depth of each fall by more than `material`. A rise by half of that ends a fall."""
    depths: list[float] = []
    peak, trough = -math.inf, None
    for value in values:
        if trough is not None and value > trough + material / 2:
            peak, trough = value, None
        if trough is not None:
            trough = min(trough, value)
            depths[-1] = peak - trough
        elif peak - value > material:
            trough = value
            depths.append(peak - value)
        peak = max(peak, value)
    return depths


def poor_coverage(evidence: Evidence) -> str | None:
    """Many visits beyond the data."""
    final = evidence.final
    # Some of the data's own decisions are rare too, and to repeat those is no shift.
    allowed = min(UNCOVERED_SHARE + final.get("data_uncovered", 0), 0.5)
    if final.get("uncovered", 0) < allowed or evidence.harmless:
        return None
    return (
        f"{final['uncovered']:.0%} of the policy's decisions are ones that the training data "
        "holds seldom or never"
    )


def remedies(plan: Plan, step: bool) -> str:
    """What to do, naming algorithms that can learn from the same source."""
    algorithm, advice = plan.algorithm, []
    family = "pessimistic" if plan.split else "conservative"
    # Off-policy prediction can diverge at any step size.
    behaviour = getattr(plan.settings, "behaviour", None)
    off_policy = algorithm.goal == "prediction" and (plan.split or behaviour)
    if step and not off_policy and "learning_rate" in type(plan.settings).model_fields:
        advice.append("a smaller step (learning_rate)")
    others = fitting(plan.spaces, offered_access(plan.mdp, plan.split is not None))
    others = [each for each in others if each.goal == algorithm.goal and each != algorithm]
    if algorithm.goal == "prediction":
        names = ", ".join(each.name for each in others)
        advice.append(f"another predictor{names and f' ({names})'}")
        advice += ["on-policy data"] if off_policy else []
    elif algorithm.family == family and algorithm.goal == "control":
        stronger = "more pessimism" if plan.split else "more cautious updates"
        advice.append(f"{stronger} (see `zoo info {algorithm.name}`)")
    else:
        names = ", ".join(each.name for each in others if each.family == family)
        installed = any(each.family == family for each in registry().algorithms.all())
        hint = names if installed else install_command(family)
        advice.append(f"a {family} algorithm{hint and f' ({hint})'}")
    return ", or ".join(advice)
