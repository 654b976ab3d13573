"""Why a run may have gone badly: the size of its updates, and how soon it stopped exploring."""

import statistics

from zoo_core.runs import number
from zoo_lab.diagnosis.cures import far_from_usual, resized_updates, smaller_bonus
from zoo_lab.diagnosis.evidence import Evidence

LARGE_KL, SMALL_KL = 0.5, 0.002
"""Of one update, and of the whole run."""
COLLAPSED, EARLY = 0.1, 0.25
"""The randomness, as a share of uniform play's, and the share of the run."""


def too_large(evidence: Evidence) -> str | None:
    """Steps that replace the policy, or a step size far above the usual."""
    kls = [each["kl"] for each in evidence.snapshots if "kl" in each]
    settings = far_from_usual(evidence.plan, larger=True)
    # One step may leave a policy so sure of itself that it never moves again.
    if kls and (kl := max(statistics.median(kls), statistics.fmean(kls[:4]))) > LARGE_KL:
        size = f"a KL divergence of {number(kl, 2)}" if kl < 100 else "a KL divergence above 100"
        return f"an update moved the policy by {size}, where about 0.02 is usual{_also(settings)}"
    return _described(settings)


def too_small(evidence: Evidence) -> str | None:
    """A policy that hardly moved in the whole run, or a step size far below the usual."""
    settings, kl = far_from_usual(evidence.plan, larger=False), evidence.final.get("whole_kl")
    # A run of a few iterations is short, whatever its steps. So is one that undid them.
    moves = [each.get("kl", 0) for each in evidence.snapshots]
    throughout = evidence.result["iterations"] >= 10 and max(moves, default=0) < SMALL_KL / 10
    # A policy that is sure of itself stands still too, and so does one that a bonus keeps uniform.
    held = entropy_collapse(evidence) or smaller_bonus(evidence.plan)
    throughout = throughout and not held and bool(resized_updates(evidence.plan, smaller=False))
    if kl is not None and kl < SMALL_KL and (settings or throughout):
        return f"the whole run moved the policy by a KL divergence of {kl:.2g}{_also(settings)}"
    return _described(settings)


def _described(settings: dict[str, tuple[float, float]]) -> str | None:
    parts = (
        f"{name} is {own:g}, where {usual:g} is usual" for name, (own, usual) in settings.items()
    )
    return " and ".join(parts) or None


def _also(settings: dict[str, tuple[float, float]]) -> str:
    return f"; {_described(settings)}" if settings else ""


def entropy_collapse(evidence: Evidence) -> str | None:
    """Actions that were all but fixed from early on."""
    snapshots = [each for each in evidence.snapshots if "steps" in each]
    early = [each for each in snapshots if each["steps"] <= EARLY * evidence.steps] or snapshots[:1]
    if not early or not evidence.steps:
        return None
    if "randomness" not in early[-1]:
        rate = max((each["epsilon"] for each in early if "epsilon" in each), default=1)
        seldom = f"from the start, at most {rate:.1%} of the actions were random"
        return seldom if rate < COLLAPSED / 2 else None
    later = [each.get("randomness", 0) for each in snapshots[len(early) - 1 :]]
    if max(later[0], statistics.median(later)) >= COLLAPSED:
        return None
    first = next(each for each in early if each.get("randomness", 1) < COLLAPSED)
    return (
        f"after {first['steps'] / evidence.steps:.0%} of the run, the actions were "
        f"{first['randomness']:.1%} as random as uniform ones"
    )
