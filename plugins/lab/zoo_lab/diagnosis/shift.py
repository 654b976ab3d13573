"""The faults of distribution shift: divergence, overestimation, oscillation and poor coverage."""

import math
from collections.abc import Sequence

from zoo_core.runs import counted, number
from zoo_lab.diagnosis.evidence import Evidence, exact_measures, exact_values, late
from zoo_lab.measures import estimate_in

# Each is a share of its scale. docs/diagnosis.md gives the rules in words.
EXACT_EXCESS, SAMPLED_EXCESS = 0.1, 0.2
SLIGHT_FALL, DEEP_FALL = 0.05, 0.2
UNCOVERED_SHARE = 0.2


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
    """Action values above the true value, by more than noise and by enough to matter."""
    final = evidence.final
    if "believed" not in final or not evidence.largest_reward:
        return None
    believed, verb, share = final["believed"], "earns", SAMPLED_EXCESS
    if "loss" in final:
        earned, margin, share = final["earned"], 0.0, EXACT_EXCESS
    elif "earned" in final:
        earned = final["earned"]
        margin = 3 * final.get("gap_error", math.inf) + max(final["beyond_limit"], 0)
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


def beats_the_log(evidence: Evidence) -> bool:
    """Whether a policy from a log is shown to earn more than the logged one did."""
    final, split = evidence.final, evidence.plan.split
    assert split is not None
    if "earned" in final:
        logged = split.training.returns(evidence.plan.discount)
        error = math.hypot(logged.std() / len(logged) ** 0.5, final.get("gap_error", 0))
        return bool(final["earned"] > logged.mean() + 2 * error)
    return ((estimate_in(evidence.result).get("gain_interval") or [None])[0] or 0) > 0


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
    """A policy that cycles, or whose value falls again and again."""
    snapshots = evidence.snapshots
    cycles = [snapshot for snapshot in late(snapshots) if "cycle" in snapshot]
    if exact_values(snapshots):
        return _exact_falls(evidence, cycling=bool(cycles))
    if len(cycles) > 1 or (cycles and cycles[-1] is snapshots[-1]):
        ago = counted(cycles[-1]["cycle"], "iteration")
        return f"the policy cycles, and came back to where it had been {ago} before"
    return None


def _exact_falls(evidence: Evidence, cycling: bool) -> str | None:
    """A gentle drift is forgiven, and so are early falls if the run settles at its best."""
    final = evidence.final
    end, optimum = max(final["earned"], final["earned_sampling"]), final["earned"] + final["loss"]
    if not math.isfinite(optimum):
        return None
    whole, later = evidence.snapshots, late(evidence.snapshots)
    every, recent = [*exact_values(whole), end], [*exact_values(later), end]
    span = max(optimum - min(every), 1e-6 * abs(optimum))
    slight, deep = SLIGHT_FALL * span, DEEP_FALL * span
    shortfall, falls = max(every) - end, drawdowns(every, slight)
    solved = evidence.result["converged"] and not cycling and shortfall <= slight / 5
    unsettled = not solved and (shortfall > slight or drawdowns(recent, slight))
    # Early on, a large gain is just learning; late, it makes up for a fall between two snapshots.
    drops = [-each["gain"] for each in exact_measures(whole)]
    drops += [each["gain"] for each in exact_measures(later)]
    repeated = falls and (cycling or (len(falls) > 1 and max(falls) > deep))
    if evidence.plan.config.access == "online":
        # Learning from samples always wavers, which matters if it goes on and ends badly.
        unsettled = shortfall > slight and len(drawdowns(recent, deep)) > 2
    if repeated and unsettled and max(drops, default=0) > slight:
        times = counted(len(falls), "time")
        return f"the policy's value fell at least {times}, by up to {number(max(falls), 3)}"
    return None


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
