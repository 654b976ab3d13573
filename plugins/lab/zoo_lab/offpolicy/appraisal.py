"""The estimates of a policy's value, the verdict that follows from them, and both in words."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from zoo_core.cli import table
from zoo_core.runs import counted, number
from zoo_lab.offpolicy.bootstrap import CONFIDENCE, Estimate

NAMES = {
    "fqe": "fitted Q evaluation",
    "wpdis": "weighted importance sampling",
    "dr": "doubly robust",
}
ROUNDING = 1e-7
"""A gain below this share of the value may be no more than rounding."""
WIDTH = 100


@dataclass(frozen=True)
class Appraisal:
    """Everything that a log says about one policy."""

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
    limited: bool
    scattered: bool

    @property
    def recommended(self) -> str:
        """Doubly robust where its weights are sound, since it then needs no right model."""
        return "fqe" if self.caveats["dr"] else "dr"

    @property
    def estimate(self) -> Estimate:
        """That of the recommended estimator."""
        return self.estimators[self.recommended]

    @property
    def reliable(self) -> bool:
        """Whether `estimate` is more than a guess."""
        return self.caveats[self.recommended] is None

    @property
    def gain(self) -> Estimate:
        """Over the logged policy, on the same resampled episodes."""
        return self.estimate - self.logged

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `cannot tell`."""
        low, high = self.gain.interval()
        least = ROUNDING * abs(self.logged.value)
        if not self.reliable or (low <= least and high >= -least):
            return "cannot tell"
        return "better" if low > 0 else "worse"

    @property
    def reason(self) -> str:
        """A sentence that supports the verdict."""
        if not self.reliable:
            first, *second = dict.fromkeys(str(self.caveats[name]) for name in ("dr", "fqe"))
            return f"{first[0].upper()}{'; and '.join([first[1:], *second])}."
        value, low, high = _figures(self.gain)
        gain = f"The gain is {value} ({CONFIDENCE:.0%} interval {low} to {high})"
        return f"{gain}, which may be none." if self.verdict == "cannot tell" else f"{gain}."

    @property
    def notes(self) -> list[str]:
        """What the reader should know about how the figures came about."""
        notes = []
        if self.episodes < self.available:
            notes.append(f"The episodes are a random sample of the {self.available:,} at hand.")
        if self.scattered:
            notes.append(
                "The rows form no episodes, so values start from the log's states, and the logged "
                "policy's is fitted too."
            )
        if self.limited:
            notes.append(
                f"Most records stop by step {self.horizon:,}, so both policies are valued up to "
                "there. What follows is not counted."
            )
        if self.propensities == "estimated":
            notes.append(
                "The log has no propensities, so they are estimated. That holds only if the "
                "observation has everything that the logged decisions depended on."
            )
        if self.reliable and self.recommended == "fqe":
            notes.append(
                f"The verdict rests on fitted Q evaluation, since {self.caveats['dr']}. That holds "
                "only if the observation has everything that the future depends on."
            )
        return notes

    def plain(self) -> dict[str, Any]:
        """As JSON types."""
        estimators: dict[str, Any] = dict.fromkeys(NAMES)
        for name, estimate in self.estimators.items():
            estimators[name] = _plain(estimate) | {"doubt": self.caveats[name]}
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "recommended": self.recommended,
            "reliable": self.reliable,
            **_plain(self.estimate),
            "logged_value": self.logged.value,
            "logged_interval": list(self.logged.interval()),
            "gain": self.gain.value,
            "gain_interval": list(self.gain.interval()),
            "confidence": CONFIDENCE,
            "estimators": estimators,
            "effective_sample_size": self.effective_size,
            "propensities": self.propensities,
            "unsupported": self.unsupported,
            "episodes": self.episodes,
            "horizon": self.horizon,
            "notes": self.notes,
            "summary": str(self),
        }

    def __str__(self) -> str:
        rows = [("", "value", f"{CONFIDENCE:.0%} interval", ""), _row("logged policy", self.logged)]
        for name, title in NAMES.items():
            remark = "recommended" if name == self.recommended else ""
            remark = "not reliable" if self.caveats[name] else remark
            rows.append(_row(title, self.estimators.get(name), remark))
        if self.effective_size is not None:
            rows.append(("effective sample size", f"{self.effective_size:,.0f}", "", ""))
        unit = counted(self.episodes, "transition" if self.scattered else "episode")
        heading = (
            f"Discounted return (gamma {self.discount:g}), from {unit} that it did not learn on"
        )
        notes = [_wrapped(note, "  - ") for note in self.notes]
        verdict = f"{self.verdict} than the logged policy"
        verdict += f" over {counted(self.horizon, 'step')}" if self.limited else ""
        verdict = "the data cannot tell" if self.verdict == "cannot tell" else verdict
        ending = ["", _wrapped(self.reason, ""), f"Verdict: {verdict}."]
        return "\n".join([heading, table(rows, "  "), *notes, *ending])


def _row(title: str, estimate: Estimate | None, remark: str = "") -> tuple[str, str, str, str]:
    if estimate is None:
        return title, "none", "", ""
    value, low, high = _figures(estimate)
    return title, value, f"{low} to {high}", remark


def _plain(estimate: Estimate) -> dict[str, Any]:
    return {"value": estimate.value, "interval": list(estimate.interval())}


def _figures(estimate: Estimate) -> list[str]:
    """The value and its bounds, to the two digits in which they differ."""
    low, high = estimate.interval()
    if not 1e-6 < high - low < 1e9:
        return [number(each) for each in (estimate.value, low, high)]
    decimals = max(1 - math.floor(math.log10(high - low)), 0)
    return [f"{each:z,.{decimals}f}" for each in (estimate.value, low, high)]


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent))
