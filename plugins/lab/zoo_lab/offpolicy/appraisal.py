"""The estimates of a policy's value, the verdict that follows from them, and both in words."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from zoo_core.arrays import Array
from zoo_core.cli import table
from zoo_core.runs import counted, number
from zoo_lab.offpolicy.bootstrap import CONFIDENCE, Estimate

NAMES = {
    "fqe": "fitted Q, marginal weights",
    "wpdis": "weighted importance sampling",
    "dr": "doubly robust",
}
ROUNDING = 1e-7
"""A gain below this share of the value may be no more than rounding."""
LEAST_FOLLOWING = 0.1
"""The effective share of the episodes below which per-decision weights are only a last resort."""
DEPENDENCE = math.sqrt(2)
"""Each fold's policy learned on the other folds' noise. That can double a gain's variance, as it
does for a degenerate U-statistic, and resampling with the policies held fixed cannot see it."""
WIDTH = 100


@dataclass(frozen=True)
class Beyond:
    """The steps that the objective counts after the records stop."""

    steps: int
    share: float
    """Of the discounted weight."""
    value: Estimate
    logged: Estimate
    caveat: str | None


@dataclass(frozen=True)
class Constant:
    """The best policy that always takes one action."""

    action: Any
    appraisal: "Appraisal"
    encoded: Array
    """The action as a learner gives it."""

    @property
    def label(self) -> str:
        """The action, for people."""
        parts = self.action if isinstance(self.action, list) else [self.action]
        return ", ".join(number(each) if isinstance(each, float) else str(each) for each in parts)


@dataclass(frozen=True)
class Appraisal:
    """Everything that a log says about one policy. The estimates are over `horizon` steps."""

    estimators: Mapping[str, Estimate]
    caveats: Mapping[str, str | None]
    """For each estimator, why it cannot be trusted here, or None."""
    logged: Estimate
    effective_size: float | None
    propensities: str | None
    unsupported: float
    episodes: int
    available: int
    discount: float
    horizon: int
    scattered: bool
    beyond: Beyond | None
    remarks: Sequence[str]
    overturning_factor: float | None = None
    constant: Constant | None = None
    candidates: float = 1
    """The gain's interval gets one part in so many of the error rate, to hold for all at once."""
    folds: int = 0
    """If it is cross-fitted: how many policies were each judged on what they did not learn on."""

    def as_reported(self) -> "Appraisal":
        """With estimates of the whole objective, where the recorded steps tell another story."""
        beyond = self.beyond
        if beyond is None or not self.reliable or self.verdict == self._sign(self.gain):
            return self
        remark = (
            f"Over the {counted(self.horizon, 'recorded step')} alone the gain would seem to be "
            f"{self.worded(self.gain)}. The figures here include what follows."
        )
        return replace(
            self,
            estimators={name: each + beyond.value for name, each in self.estimators.items()},
            logged=self.logged + beyond.logged,
            horizon=self.horizon + beyond.steps,
            beyond=None,
            remarks=[remark, *self.remarks],
        )

    @property
    def recommended(self) -> str:
        """Per-decision weights where enough episodes follow the policy: they need no model."""
        if self.caveats["dr"]:
            return "fqe"
        few = (self.effective_size or 0) < LEAST_FOLLOWING * self.episodes
        return "fqe" if few and not self.caveats["fqe"] else "dr"

    @property
    def estimate(self) -> Estimate:
        """That of the recommended estimator."""
        return self.estimators[self.recommended]

    @property
    def reliable(self) -> bool:
        """Whether `estimate` is more than a guess, and speaks for the whole objective."""
        return not (self.caveats[self.recommended] or (self.beyond and self.beyond.caveat))

    @property
    def gain(self) -> Estimate:
        """Over the logged policy, on the same resampled episodes."""
        return self.estimate - self.logged

    @property
    def whole_gain(self) -> Estimate:
        """With the steps beyond the records."""
        return self.gain + (self.beyond.value - self.beyond.logged) if self.beyond else self.gain

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `cannot tell`, for the whole objective."""
        return self._sign(self.whole_gain) if self.reliable else "cannot tell"

    def _sign(self, gain: Estimate) -> str:
        low, high = self.gain_interval(gain)
        least = ROUNDING * abs(self.logged.value)
        return "better" if low > least else "worse" if high < -least else "cannot tell"

    def gain_interval(self, gain: Estimate) -> tuple[float, float]:
        """Allowing for the other candidates, and for cross-fitting."""
        gain = gain.widened(DEPENDENCE) if self.folds else gain
        return gain.interval(1 - (1 - CONFIDENCE) / self.candidates)

    def worded(self, gain: Estimate) -> str:
        """A gain with its interval."""
        return worded(gain.value, *self.gain_interval(gain), self.logged.value)

    @property
    def reason(self) -> str:
        """A sentence or two that support the verdict."""
        if self.caveats[self.recommended]:
            first, *second = dict.fromkeys(str(self.caveats[name]) for name in ("dr", "fqe"))
            return f"{first[0].upper()}{'; and '.join([first[1:], *second])}."
        recorded = counted(self.horizon, "recorded step")
        if self.beyond and self.beyond.caveat:
            return (
                f"{percent(self.beyond.share)} of the discounted weight lies beyond the "
                f"{recorded}, and cannot be valued: {self.beyond.caveat}. Lower --gamma, or give "
                "--ends terminated if nothing counts after a record's last row."
            )
        unit = "from a logged state" if self.scattered else "for each episode"
        if self.discount == 1 and self.beyond:
            unit += f", over {counted(self.horizon + self.beyond.steps, 'step')},"
        gain = f"The gain {unit} is {self.worded(self.whole_gain)}"
        gain += ", which may be none." if self.verdict == "cannot tell" else "."
        return gain + (f" In the {recorded} it is {self.worded(self.gain)}." * bool(self.beyond))

    @property
    def notes(self) -> list[str]:
        """What the reader should know about how the figures came about."""
        notes = list(self.remarks)
        if self.scattered:
            notes.append(
                "No transition follows another, so values start from the log's states, and the "
                "logged policy's is fitted too."
            )
        if self.beyond and self.reliable:
            notes.append(
                f"{percent(self.beyond.share)} of the discounted weight lies beyond the records. "
                "The fitted Q values it, as if things went on as they do within them."
            )
        if self.overturning_factor:
            notes.append(
                "The log has no propensities: to overturn the verdict, an unlogged cause of the "
                "outcomes would have to change the odds of an action by a factor of "
                f"{self.overturning_factor:.3g} or more."
            )
        return notes

    def plain(self) -> dict[str, Any]:
        """As JSON types."""
        if (reported := self.as_reported()) is not self:
            return reported.plain()
        estimators: dict[str, Any] = dict.fromkeys(NAMES)
        for name, estimate in self.estimators.items():
            estimators[name] = _plain(estimate) | {"doubt": self.caveats[name]}
        best = self.constant
        constant = (
            {"action": best.action, **best.appraisal.as_reported().outline()} if best else None
        )
        return self.outline() | {
            "reason": self.reason,
            "recommended": self.recommended,
            "logged_value": self.logged.value,
            "whole_logged_value": self.logged.value
            + (self.beyond.logged.value if self.beyond else 0),
            "logged_interval": list(self.logged.interval()),
            "confidence": CONFIDENCE,
            "estimators": estimators,
            "effective_sample_size": self.effective_size,
            "propensities": self.propensities,
            "overturning_factor": self.overturning_factor,
            "unsupported": self.unsupported,
            "constant": constant,
            "notes": self.notes,
            "summary": str(self),
        }

    def outline(self) -> dict[str, Any]:
        """The verdict and its main figures, as JSON types."""
        whole = self.estimate + self.beyond.value if self.beyond else self.estimate
        return {
            "verdict": self.verdict,
            "reliable": self.reliable,
            **_plain(self.estimate),
            "gain": self.gain.value,
            "gain_interval": list(self.gain_interval(self.gain)),
            "horizon": self.horizon,
            "weight_beyond": self.beyond.share if self.beyond else 0.0,
            "whole_horizon": self.horizon + (self.beyond.steps if self.beyond else 0),
            "whole_value": whole.value,
            "whole_interval": list(whole.interval()),
            "whole_gain": self.whole_gain.value,
            "whole_gain_interval": list(self.gain_interval(self.whole_gain)),
            "episodes": self.episodes,
        }

    def __str__(self) -> str:
        if (reported := self.as_reported()) is not self:
            return str(reported)
        verdict = f"{self.verdict} than the logged policy"
        verdict = "the data cannot tell" if self.verdict == "cannot tell" else verdict
        rows = [("", "value", f"{CONFIDENCE:.0%} interval", ""), _row("logged policy", self.logged)]
        for name, title in NAMES.items():
            remark = "recommended" if name == self.recommended else ""
            remark = "not reliable" if self.caveats[name] else remark
            rows.append(_row(title, self.estimators.get(name), remark))
        if self.effective_size is not None:
            rows.append(("effective sample size", f"{self.effective_size:,.0f}", "", ""))
        unit = counted(self.episodes, "transition" if self.scattered else "episode")
        steps = f" over {counted(self.horizon, 'step')}" if self.beyond else ""
        heading = f"Discounted return (gamma {self.discount:g}){steps}, from {unit}"
        heading += f", cross-fitted in {self.folds} folds" * bool(self.folds)
        heading += " that it did not learn on" * (self.episodes < self.available)
        lines = [f"Verdict: {verdict}.", wrapped(self.reason), wrapped(self._beside()), ""]
        notes = [wrapped(note, "  - ") for note in self.notes]
        return "\n".join([*lines, heading, table(rows, "  "), *notes])

    def _beside(self) -> str:
        if self.constant is None:
            return "No action is common enough to judge it as a constant one."
        shown, found = self.constant.label, self.constant.appraisal
        if not found.reliable:
            return f"The best constant action seems to be {shown}, but the data cannot judge it."
        verdict = "may be no different from" if found.verdict == "cannot tell" else None
        return (
            f"The best constant action, {shown}, {verdict or f'is {found.verdict} than'} the "
            f"logged policy: its gain is {found.worded(found.whole_gain)}."
        )


def percent(share: float) -> str:
    """To two digits."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _row(title: str, estimate: Estimate | None, remark: str = "") -> tuple[str, str, str, str]:
    if estimate is None:
        return title, "none", "", ""
    value, low, high = rounded(estimate.value, *estimate.interval())
    return title, value, f"{low} to {high}", remark


def _plain(estimate: Estimate) -> dict[str, Any]:
    return {"value": estimate.value, "interval": list(estimate.interval())}


def worded(value: float, low: float, high: float, size: float = 0.0) -> str:
    """A value with its interval, as `rounded` gives them."""
    middle, least, most = rounded(value, low, high, size)
    return f"{middle} ({CONFIDENCE:.0%} interval {least} to {most})"


def rounded(value: float, low: float, high: float, size: float = 0.0) -> list[str]:
    """To the two digits in which they differ; zero if they are only the rounding of `size`."""
    if max(map(abs, (value, low, high))) <= 1e-12 * abs(size):
        return ["0"] * 3
    if not 1e-6 < high - low < 1e9:
        return [number(each) for each in (value, low, high)]
    decimals = max(1 - math.floor(math.log10(high - low)), 0)
    return [f"{each:z,.{decimals}f}" for each in (value, low, high)]


def wrapped(text: str, indent: str = "") -> str:
    """To the width of a summary."""
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent))
