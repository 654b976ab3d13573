"""Names the faults of a run, the likeliest cause first, each in a sentence with its cure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from zoo_core import Dataset, TabularMDP, Transitions
from zoo_core.runs import counted, number
from zoo_lab.diagnosis import cures, outcomes, probes, shift, updates
from zoo_lab.diagnosis.cures import Cure
from zoo_lab.diagnosis.evidence import Evidence

TITLES = {"memory": "Too little memory"}
UNSETTLED = {"divergence", "oscillation", "fall"}
SLIGHT_GAP, MOST_UNCOVERED = 0.1, 0.95
UNCHANGED_ERROR = 0.9


@dataclass(frozen=True)
class Finding:
    """A fault."""

    flag: str
    symptom: str
    cure: Cure

    @property
    def title(self) -> str:
        """What its sentence begins with."""
        return TITLES.get(self.flag, self.flag.capitalize())

    @property
    def sentence(self) -> str:
        """For the summary."""
        return f"{self.title}: {self.symptom}. {self.cure}"


def findings(evidence: Evidence) -> list[Finding]:
    """All of them, in order."""
    plan = evidence.plan
    if symptom := shift.divergence(evidence):
        smaller = "" if cures.is_off_policy(plan) else cures.resized_updates(plan, smaller=True)
        return [*_unpaid(evidence), Finding("divergence", symptom, cures.for_shift(plan, smaller))]
    if plan.algorithm.goal == "prediction":
        return list(_of_a_predictor(evidence))
    if not evidence.result["iterations"]:  # The run says so itself.
        return []
    if unpaid := list(_unpaid(evidence)):
        return [*_never_explored(evidence), *unpaid]
    if not plan.settings.maximises_mean:  # A lower mean return may be just what was asked for.
        return list(_on_a_log(evidence)) if plan.split else []
    stuck = outcomes.no_progress(evidence)
    found = list(_on_a_log(evidence) if plan.split else _in_an_mdp(evidence, bool(stuck)))
    sure = found and found[0].flag in ("instances differ", "updates too large", "updates too small")
    if plan.mdp and not sure and (symptom := outcomes.short_horizon(evidence)):
        found = [Finding("short horizon", symptom, Cure(f"--gamma {plan.mdp.discount:g}"))]
    if stuck:
        cure = cures.for_no_progress(plan)
        if cure.options.startswith("--set"):  # A setting explains the rest.
            return [Finding("no progress", stuck, cure)]
        cure = Cure(more=f'the cure under "{found[0].title}" first') if found else cure
        found.append(Finding("no progress", stuck, cure))
    return found


def _unpaid(evidence: Evidence) -> Iterator[Finding]:
    plan = evidence.plan
    learns_to_act = not (plan.split or plan.algorithm.goal == "prediction" or evidence.harmless)
    if learns_to_act and (symptom := outcomes.no_reward(evidence)):
        cut_short = not evidence.history.state["ends"] and plan.config.access == "online"
        yield Finding("no reward", symptom, cures.for_no_reward(plan, cut_short))


def _in_an_mdp(evidence: Evidence, stuck: bool) -> Iterator[Finding]:
    plan, fell = evidence.plan, outcomes.fall(evidence)
    rising = None if fell else outcomes.still_improving(evidence, stuck)
    gap = None if fell else outcomes.training_gap(evidence)
    failed = bool(stuck or fell or gap)
    # A cause is looked for only where there is something to explain.
    wanting = failed or evidence.falls_short(evidence.saved)
    unsolved = wanting or bool(rising) or evidence.falls_short(evidence.recent)
    cause = next(_causes(evidence, stuck, wanting and not fell), None) if unsolved else None
    yield from filter(None, [cause])
    calmer = cures.resized_updates(plan, smaller=True, factor=3)
    if not cause and (swings := shift.oscillation(evidence)):
        yield Finding("oscillation", swings, cures.for_shift(plan, calmer))
    elif fell:
        more = f", which saves the best policy, and `{calmer}` for a steadier run"
        yield Finding("fall", fell, Cure("--keep-best", more * bool(calmer and not cause)))
    if cause and cause.flag != "memory":  # Signs of that are less sure.
        return
    settled = (stuck or evidence.outdone) and not (rising or fell)
    if settled and (symptom := updates.entropy_collapse(evidence)):
        yield Finding("entropy collapse", symptom, cures.more_exploration(plan))
    if gap:
        yield Finding("training gap", gap, cures.for_gap(plan, "entropy" in evidence.final))
    if rising:
        yield Finding("still improving", rising, Cure(cures.longer(plan)))
    elif not cause:
        yield from _of_shift(evidence, failed or ("loss" in evidence.final and wanting))


def _causes(evidence: Evidence, stuck: bool, wanting: bool) -> Iterator[Finding]:
    """Faults in the environment or in the settings, the surest first."""
    plan = evidence.plan
    simulated = plan.config.access == "online" and not isinstance(plan.mdp, TabularMDP)
    gap = outcomes.training_gap(evidence, SLIGHT_GAP, errors=1)
    if simulated and (gap or stuck or wanting) and probes.instances_differ(plan):
        why = "two instances of the environment answer the same seed and actions differently"
        symptom = f"{why}, so {gap}" if gap else why
        yield Finding("instances differ", symptom, cures.for_instances(plan))
    yield from _never_explored(evidence)  # A narrow policy also makes any step look large.
    if large := updates.too_large(evidence):
        yield Finding("updates too large", large, _resized(evidence, smaller=True))
    if small := updates.too_small(evidence):
        yield Finding("updates too small", small, _resized(evidence, smaller=False))
    if wanting and simulated and not plan.has_memory and (recall := _recall(evidence)):
        which = f"the observation of {counted(recall.lag, 'step')} before"
        which = which if recall.lag else "the episode's first observation"
        error = f"{recall.share:.0%} of the error in predicting the {recall.target}"
        yield Finding("memory", f"{which} removes {error}", cures.for_memory(plan, recall))


def _never_explored(evidence: Evidence) -> Iterator[Finding]:
    options = cures.usual_exploration(evidence.plan)
    if options and (symptom := updates.entropy_collapse(evidence)):
        yield Finding("entropy collapse", symptom, Cure(options))


def _of_shift(evidence: Evidence, harmed: bool) -> Iterator[Finding]:
    plan, longer = evidence.plan, cures.longer(evidence.plan)
    if harmed and evidence.has_q and (symptom := shift.overestimation(evidence)):
        yield Finding("overestimation", symptom, cures.for_shift(plan, longer))
    blind = evidence.final.get("uncovered", 0) > MOST_UNCOVERED
    if (harmed or blind) and (symptom := shift.poor_coverage(evidence)):
        yield Finding("poor coverage", symptom, cures.for_shift(plan, longer))


def _resized(evidence: Evidence, smaller: bool) -> Cure:
    options = cures.resized_updates(evidence.plan, smaller)
    return Cure(options) if options else Cure(more=f"{'smaller' if smaller else 'larger'} steps")


def _recall(evidence: Evidence) -> probes.Recall | None:
    """From random play and the final evaluation together."""
    plan = evidence.plan
    played = probes.random_episodes(plan, evidence.steps), evidence.episodes
    if not (parts := [each.transitions for each in played if each]):
        return None
    episodes = Dataset(Transitions.concatenate(parts), plan.spaces)
    return probes.best_recall(episodes, plan.rng("diagnosis", 0, 3))


def _on_a_log(evidence: Evidence) -> Iterator[Finding]:
    plan, goal = evidence.plan, evidence.plan.algorithm.goal
    harmed = not (evidence.harmless or shift.beats_the_log(evidence))
    if goal == "control" and harmed and (symptom := shift.overestimation(evidence)):
        yield Finding("overestimation", symptom, cures.for_shift(plan))
    if goal != "selection" and (symptom := shift.oscillation(evidence)):
        smaller = cures.resized_updates(plan, smaller=True, factor=3)
        yield Finding("oscillation", symptom, cures.for_shift(plan, smaller))
    if symptom := shift.poor_coverage(evidence):
        cure = cures.for_shift(plan)
        yield Finding("poor coverage", symptom, replace(cure, more=f"{cure.more}, or more data"))


def _of_a_predictor(evidence: Evidence) -> Iterator[Finding]:
    """Its policy is given, so only its values can improve."""
    plan, result = evidence.plan, evidence.result
    first = (result.get("baselines") or {}).get("first", {}).get("value_error")
    last = (result.get("scores") or {}).get("value_error")
    if first and last is not None and last > UNCHANGED_ERROR * first and result["iterations"]:
        errors = f"the value error went from {number(first, 3)} to {number(last, 3)}"
        if symptom := updates.too_large(evidence):
            yield Finding("updates too large", f"{errors}; {symptom}", _resized(evidence, True))
        elif cures.far_from_usual(plan, larger=False):
            yield Finding("updates too small", errors, _resized(evidence, False))
        else:
            yield Finding("no progress", errors, cures.for_shift(plan, cures.longer(plan)))
    if symptom := shift.poor_coverage(evidence):
        yield Finding("poor coverage", symptom, Cure(more="more data, or on-policy data"))
