"""What became of each candidate, and which of them to advise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zoo_core import Part
from zoo_core.arrays import Array
from zoo_lab.advice.candidates import CONSTANT, LEARNER, SORTS, TREE, Candidate, Roster
from zoo_lab.offpolicy.appraisal import DEPENDENCE, Appraisal
from zoo_lab.offpolicy.bootstrap import Estimate

NEGLIGIBLE = 0.02
"""So small a share of the gain is not worth a more complex policy, however sure it is."""


@dataclass
class Entry(Part):
    """A candidate that was tried."""

    kind = "tried-candidate"

    candidate: Candidate
    report: dict[str, Any] | None = None
    """As `Appraisal.plain` gives it."""
    draws: Array | None = None
    """Its whole gain on each resampled log."""
    bias_bound: float = 0.0
    error: str | None = None
    """Why it has no report, or why it was set aside."""

    @classmethod
    def of(cls, candidate: Candidate, appraisal: Appraisal) -> "Entry":
        """With what a checkpoint can hold of an appraisal."""
        gain = appraisal.whole_gain
        return cls(candidate, appraisal.plain(), gain.draws, gain.bias_bound)

    @property
    def reliable(self) -> bool:
        """Whether its gain is more than a guess."""
        return bool(self.report and self.report["reliable"] and not self.error)

    @property
    def better(self) -> bool:
        """Whether it is shown to beat today's decisions, all the other candidates allowed for."""
        return bool(self.report and self.reliable and self.report["verdict"] == "better")

    @property
    def gain(self) -> Estimate:
        """Over today's decisions, with its sampling error alone."""
        assert self.report is not None
        assert self.draws is not None
        return Estimate(self.report["whole_gain"], self.draws, self.report["episodes"])

    @property
    def score(self) -> float:
        """Its gain, less what errors of the model could account for."""
        return self.gain.value - self.bias_bound

    @property
    def least_gain(self) -> float:
        """The lower end of its interval."""
        assert self.report is not None
        return float(self.report["whole_gain_interval"][0])

    def over(self, other: "Entry") -> Estimate:
        """The difference of the two, on the same resampled episodes."""
        return (self.gain - other.gain).widened(DEPENDENCE)


def leader(entries: Sequence[Entry]) -> Entry | None:
    """The one with the highest score that can be relied on."""
    return max((e for e in entries if e.reliable), key=lambda e: e.score, default=None)


def choose(entries: Sequence[Entry], must_change: bool = False) -> Entry | None:
    """Of those shown better, the simplest within one standard error of the best (Breiman 1984).

    With `must_change`, today's decisions are ruled out, and any reliable candidate will do.
    """
    eligible = [each for each in entries if each.better]
    eligible = eligible or [each for each in entries if each.reliable and must_change]
    if (best := leader(eligible)) is None:
        return None

    def is_level(entry: Entry) -> bool:
        """A constant or a tree is held to its gain too: it is not passed over for a wider bound."""
        lead, behind = best.over(entry), best.score - entry.score
        if entry.candidate.sort in (CONSTANT, TREE):
            behind = min(behind, lead.value)
        return bool(behind <= max(lead.draws.std(), NEGLIGIBLE * abs(best.score)))

    level = filter(is_level, eligible)
    chosen = min(level, key=lambda each: (SORTS.index(each.candidate.sort), -each.score))
    if chosen.candidate.sort != LEARNER:
        return chosen
    # A learner's default strength is no simpler than its others, so the surest gain decides.
    own = [each for each in eligible if each.candidate.algorithm == chosen.candidate.algorithm]
    return max(own, key=lambda each: each.least_gain)


def _rounded_bound(entry: Entry) -> float:
    """Bounds that span all values tie, and rounding errors must not choose among them."""
    return float(f"{entry.bias_bound:.6g}")


def agenda(entries: Sequence[Entry], roster: Roster, single_decisions: bool) -> list[Candidate]:
    """The candidates that are known to come after these entries. No clock or core count enters.

    Only the leading learner gets its other strengths tried and teaches a tree, and it does not
    if a constant action is shown better and is clearly ahead of it.
    """
    planned = [Candidate(CONSTANT, "a constant action"), *roster.defaults]
    if len(entries) >= len(planned):
        learners = [each for each in entries if each.candidate.sort == LEARNER and each.report]
        first = leader(learners) or min(learners, key=_rounded_bound, default=None)
        constant, teacher = entries[0], first.candidate if first else None
        promising = first is not None and not (
            constant.better and (not first.reliable or first.over(constant).interval()[1] <= 0)
        )
        if teacher and promising:
            planned += roster.variants(teacher.name)
        if promising or single_decisions:
            planned.append(Candidate.tree(teacher))
    return planned[len(entries) :]
