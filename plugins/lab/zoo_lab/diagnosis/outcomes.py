"""How a run's returns went: nowhere, still up, down again, or far better in training."""

import itertools
import math
import statistics

from zoo_core.runs import counted, number
from zoo_lab.diagnosis.evidence import HEADROOM, Evidence, exact_values
from zoo_lab.diagnosis.history import Level
from zoo_lab.diagnosis.shift import DEEP_FALL

# Each is a share of what the run gained. docs/diagnosis.md gives the rules in words.
RISE = {"stuck": 0.05, "broad": 0.15, "settled": 0.25}
NO_GAIN, LEVEL, FALL, GAP = 0.2, 0.1, 0.35, 0.3
EXACT_NO_GAIN, BROAD, SHORT_SIGHTED = 0.02, 0.5, 0.8
NAMES = {"random": "random play", "first": "the first policy"}


def no_reward(evidence: Evidence) -> str | None:
    """Rewards that could not tell one policy from another."""
    state = evidence.history.state
    low, high = state["rewards"]
    # A reward for each step does tell, where the policy decides when an episode ends.
    if low != high or state["steps"] != evidence.steps or (low and state["ends"]):
        return None
    saved, random = evidence.saved, evidence.baseline("random")
    if saved and random and saved.mean > random.mean:
        return None
    ending = "" if state["ends"] else ", and no episode ended before its time limit"
    return f"every reward in {counted(evidence.steps, 'step')} was {number(low + 0.0)}{ending}"


def short_horizon(evidence: Evidence) -> str | None:
    """A discount that hides most of an episode from a policy that is far below the best one seen.

    This goes by returns, since a model's optimum has the same discount.
    """
    plan, saved, best = evidence.plan, evidence.saved, evidence.history.state["best"]
    if not (plan.mdp and saved) or plan.discount >= min(plan.mdp.discount, SHORT_SIGHTED):
        return None
    horizon, length = 1 / (1 - plan.discount), evidence.result["length_mean"]
    if 4 * horizon > length or not best - saved.mean > HEADROOM * abs(best - evidence.floor):
        return None
    return (
        f"with gamma {plan.discount:g} the learner looks {counted(round(horizon), 'step')} ahead, "
        f"in episodes of {length:.0f}; it earns {number(saved.mean, 3)}, and has seen "
        f"{number(best, 3)}"
    )


def no_progress(evidence: Evidence) -> str | None:
    """A policy that is no better than random play, or than the first one."""
    exact = evidence.exact_baseline("random") is not None
    if not (saved := evidence.saved) or evidence.harmless:
        return None
    matched: dict[str, float] = {}
    # From a log, a safe method starts with the logged policy and may rightly keep it.
    for name in ["random"] if evidence.plan.split else NAMES:
        if exact and (value := evidence.exact_baseline(name)) is not None:
            gain, loss = evidence.final["earned"] - value, evidence.final["loss"]
            # Beside a very bad baseline, little of the way is left to go.
            matched |= {} if gain > EXACT_NO_GAIN * loss else {name: value}
        elif (base := evidence.baseline(name)) and not _has_gained(evidence, saved, base):
            matched[name] = base.mean
    if not matched or (not exact and list(matched) == ["first"] and _began_well(evidence)):
        return None
    own = (
        f"value is {number(evidence.final['earned'], 3)}"
        if exact
        else f"return is {number(saved.mean, 3)}"
    )
    others = " or ".join(f"{NAMES[name]} ({number(level, 3)})" for name, level in matched.items())
    return f"the policy's {own}, not clearly better than {others}"


def _has_gained(evidence: Evidence, saved: Level, base: Level) -> bool:
    """Training has many episodes, and may show what the evaluation is too noisy to."""
    if saved.above(base, 2) > 0:
        return True
    early, recent = evidence.early, evidence.recent
    if early and recent and recent.above(early, 3) > 0:
        return saved.above(base, -2) > NO_GAIN * recent.above(early)
    return saved.mean > base.mean and not (early and recent) and saved.episodes < 10


def _began_well(evidence: Evidence) -> bool:
    """An untrained policy may be the best by luck. If nothing ever paid, it only avoids costs."""
    paid = evidence.history.state["rewards"][1] > 0
    return paid and not evidence.falls_short(evidence.saved) and evidence.plan.config.init is None


def still_improving(evidence: Evidence, stuck: bool) -> str | None:
    """Returns that had not levelled off when the budget ended."""
    if evidence.result.get("stopped_by") != "budget" or evidence.harmless:
        return None
    history, saved = evidence.history, evidence.saved
    before, last = history.level(0.5, 0.75), history.level(0.75, 1)
    if not (before and last and saved):
        return _value_rising(evidence)
    # A mode stalls as the step size anneals. If its distribution is still broad, there is more.
    broad = (
        evidence.final.get("randomness", 0) > BROAD and saved.above(evidence.recent or last, 1) > 0
    )
    least = RISE["stuck" if stuck else "broad" if broad else "settled"] * (
        last.mean - evidence.floor
    )
    if last.above(history.level(0.25, 0.75) or before, 2) <= 0 or last.above(before) < least:
        return None
    capped = not saved.error and saved.mean >= history.state["best"]
    if not stuck and (capped or (not broad and _has_levelled_off(evidence, saved))):
        return None
    return (
        f"the return while learning rose from {number(before.mean, 3)} in the third quarter of the "
        f"run to {number(last.mean, 3)} in the last"
    )


def _has_levelled_off(evidence: Evidence, saved: Level) -> bool:
    """Returns also rise as exploration fades, under a policy that has long been as good as now."""
    earlier = [mean for steps, mean in evidence.curve if 0.45 < steps / evidence.steps < 0.85]
    level = saved.mean - LEVEL * abs(saved.mean - evidence.floor)
    return len(earlier) > 1 and statistics.fmean(earlier) >= level


def _value_rising(evidence: Evidence) -> str | None:
    snapshots, iterations = evidence.snapshots, evidence.result["iterations"]
    earlier = exact_values([each for each in snapshots if each["iteration"] <= 0.75 * iterations])
    if not earlier or evidence.plan.split:
        return None
    before, last = max(earlier), evidence.final["earned_sampling"]
    if not last - before > RISE["broad"] * (last - earlier[0]) > 0:
        return None
    return f"the value rose from {number(before, 3)} to {number(last, 3)} in the last quarter"


def fall(evidence: Evidence) -> str | None:
    """A level that was held, and that the saved policy is well below."""
    if not (saved := evidence.saved) or evidence.harmless:
        return None
    if len(values := exact_values(evidence.snapshots)) > 2:
        final, best = evidence.final, max(values)
        end = max(final["earned"], final["earned_sampling"])
        if best - end > DEEP_FALL * (final["earned"] + final["loss"] - min(values)) > 0:
            return f"the policy's value had reached {number(best, 3)}, and ends at {number(end, 3)}"
        return None
    recent, floor = evidence.recent, evidence.floor
    windows = (evidence.history.level(at / 10, (at + 2) / 10) for at in range(8))
    # The returns while learning count only if they fell too: otherwise evaluation is at odds.
    held = [w for w in windows if w and recent and w.above(recent, 3) > FALL / 2 * (w.mean - floor)]
    held += _held_in_evaluation(evidence)
    for level in sorted(held, key=lambda each: -each.mean):
        if level.above(saved, 3) > 0 and level.above(saved) > FALL * (level.mean - floor) > 0:
            reached, end = number(level.mean, 3), number(saved.mean, 3)
            return f"the policy's return had reached {reached}, and ends at {end}"
    return None


def _held_in_evaluation(evidence: Evidence) -> list[Level]:
    """The lower of two evaluations in a row. Each may be one episode, as noisy as the last ones."""
    assert evidence.saved is not None
    levels = (each for each in (evidence.saved, evidence.recent) if each)
    deviation = max(each.error * math.sqrt(each.episodes) for each in levels)
    means = [mean for _, mean in evidence.curve]
    return [Level(min(pair), deviation / 2) for pair in itertools.pairwise(means)]


def training_gap(evidence: Evidence, share: float = GAP, errors: float = 3) -> str | None:
    """Returns at the end of training that the saved policy is far from repeating."""
    recent, saved = evidence.recent, evidence.saved
    if not (recent and saved) or evidence.harmless or recent.above(saved, errors) <= 0:
        return None
    # Returns like those of random play are not high. They only show that the policy is worse.
    bases = filter(None, [evidence.baseline("random"), evidence.early])
    high = any(recent.above(each, 3) > 0 for each in bases)
    # Unless the mode was asked for: then drawn actions, even random ones, would do better.
    high = high or (evidence.plan.config.save == "mode" and "entropy" in evidence.final)
    if not high or recent.above(saved) <= share * (recent.mean - evidence.floor):
        return None
    return (
        f"the last episodes of training returned {number(recent.mean, 3)}, and the saved policy "
        f"earns {number(saved.mean, 3)} in new instances"
    )
