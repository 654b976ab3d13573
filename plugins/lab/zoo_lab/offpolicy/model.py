"""What fitted Q evaluation makes of a policy, and the tests that it has to pass."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from zoo_lab.offpolicy import designs
from zoo_lab.offpolicy.appraisal import percent
from zoo_lab.offpolicy.behaviour import Behaviour, Overlap
from zoo_lab.offpolicy.bootstrap import Bootstrap, Estimate
from zoo_lab.offpolicy.features import Features
from zoo_lab.offpolicy.fitted_q import FittedQ, Valuation
from zoo_lab.offpolicy.history import MOST_HISTORIES
from zoo_lab.offpolicy.labels import confounding
from zoo_lab.offpolicy.log import Choices, Log

MIN_EFFECTIVE = 30
MOST_UNSUPPORTED = 0.05
MOST_SHORTFALL = 0.1
"""Of the mean of π / μ below one, beyond chance."""
MOST_NEGATIVE = 1.0
"""Negative marginal weights extrapolate. This is their sum, as a share of the total."""
TREND = 1.25
"""Beyond the records, a clock's effect may stay as it is, or go on at up to this times its rate."""
MOST_AUTOCORRELATION = 0.1

_logged_tables: WeakKeyDictionary[Bootstrap, FittedQ] = WeakKeyDictionary()


@dataclass(frozen=True)
class ModelEstimate:
    """The values of the policy and of the logged one, over one horizon."""

    estimate: Estimate
    logged: Estimate
    valuation: Valuation
    steps: float
    """The discounted number of steps, for whichever of the two lasts longer."""
    unsupported: float
    """The discounted probability that the policy leaves what the log shows."""
    spread: float
    """From the worst outcome that the log knows to the best."""
    caveat: str | None
    """Why it cannot carry a verdict."""

    def checked(self, returns: Estimate) -> Estimate:
        """The estimate, less sure by as much as the model misses the logged policy's returns."""
        missed = _beyond_chance(self.logged - returns)
        return replace(self.estimate, bias_bound=self.estimate.bias_bound + missed)

    def since(self, shorter: "ModelEstimate") -> Estimate:
        """The value of the steps that a shorter horizon leaves out."""
        bound = max(self.estimate.bias_bound - shorter.estimate.bias_bound, 0.0)
        return replace(self.estimate - shorter.estimate, bias_bound=bound)

    def share_beyond(self, shorter: "ModelEstimate") -> float:
        """Their share in the discounted weight."""
        return float(np.clip(1 - shorter.steps / max(self.steps, 1e-9), 0, 1))


class Model:
    """Features come from every episode, and the values only from those of `log`."""

    def __init__(
        self,
        behaviour: Behaviour,
        choices: Choices,
        overlap: Overlap,
        log: Log,
        bootstrap: Bootstrap,
        boosted: bool,
        onward: bool = False,
    ) -> None:
        self.behaviour, self.overlap, self.log, self.bootstrap = behaviour, overlap, log, bootstrap
        self.choices, self.boosted = choices, boosted
        self.features, self.rivals = None, []
        """Other fits, whose distance from this one stands for its bias."""
        self.unweighted = None
        """Without the weights for where the policy goes, which a right model does not need."""
        if behaviour.columns.table:
            self.design = designs.table(behaviour, choices)
        else:
            rows = int(_effective(overlap.weights[log.here]))
            self.features = features = Features(behaviour, choices, overlap, rows, onward)
            if boosted:
                features.boost()
            self.design = features.design
            if features.coarser:  # What the last trees changed, further ones might too.
                self.rivals.append(self._fit(features.coarser))
            if overlap.nearness is not None:
                nearer = self.design.weights * overlap.nearness**2
                self.rivals.append(self._fit(replace(self.design, weights=nearer / nearer.mean())))
            if self.design.weights is not overlap.weights:
                self.unweighted = self._fit(replace(self.design, weights=overlap.weights))
        self.fitted, self.logged = self._fit(self.design), self._fit_logged()

    def _fit(self, design: designs.Design) -> FittedQ:
        return FittedQ(self.log.whole, design, self.log.chosen, borrow=self.boosted)

    def _fit_logged(self) -> FittedQ:
        """In a table it is the same for every policy, and so is made once for each sample."""
        numbers, known = self.design.numbers, _logged_tables.get(self.bootstrap)
        if known and known.design.numbers is numbers and known.episodes is self.log.chosen:
            return known
        fitted = self._fit(self.design.logged())
        if fitted.table:
            _logged_tables[self.bootstrap] = fitted
        return fitted

    def onward(self) -> "Model":
        """The model for the steps beyond the records."""
        if self.features is None or not self.features.has_clocks:
            return self
        given = (self.behaviour, self.choices, self.overlap, self.log, self.bootstrap)
        return Model(*given, self.boosted, onward=True)

    def over(self, beyond: int) -> ModelEstimate:
        """The recorded steps, and `beyond` more."""
        log, fitted = self.log, self.fitted
        own, logged = fitted.valuation(beyond), self.logged.valuation(beyond)
        sound = bool(np.isfinite([own.shares, logged.shares]).all() and len(fitted.rows))
        low, high = log.bounds(beyond)
        if not sound or max(abs(own.value), abs(logged.value)) > 100 * max(-low, high):
            middle = self.bootstrap.mean(np.full(len(own.shares), (low + high) / 2))
            unknown = replace(middle, bias_bound=(high - low) / 2)
            why = "the fitted values diverge, as they do where a policy leaves the log's states"
            why = why if len(fitted.rows) else "no logged action is the policy's"
            steps = float(np.sum(log.discount ** np.arange(log.horizon + beyond)))
            return ModelEstimate(unknown, unknown, own, steps, 1.0, high - low, why)
        estimate, baseline = (
            self.bootstrap.mean(v.shares, v.borrowed_error) for v in (own, logged)
        )
        bias = sum(abs(each.valuation(beyond).value - own.value) for each in self.rivals)
        if self.unweighted:
            shares = self.unweighted.valuation(beyond).shares
            bias += _beyond_chance(self.bootstrap.mean(shares - own.shares))
        if beyond and self.design.stopped is not None:
            ours, theirs = (each.valuation(beyond, False).shares for each in (fitted, self.logged))
            trend = self.bootstrap.mean(ours - theirs - own.shares + logged.shares)
            bias += TREND * _beyond_chance(trend)
        if self.behaviour.columns.deterministic:  # Errors are then no noise, and may all add up.
            errors = np.average(own.residuals**2, weights=abs(own.weights))
            bias += np.sqrt(errors) * abs(own.weights.sum())
        returns = log.dataset.returns(log.discount)
        values = np.quantile(own.values, [0, 1] if fitted.table else [0.01, 0.99])
        spread = float(np.ptp(np.append(returns, values.clip(low, high))))
        unsupported, shortfall = self._unsupported(own)
        bias = min(np.nan_to_num(bias, nan=np.inf) + unsupported * spread, high - low)
        estimate = replace(estimate, bias_bound=float(bias))
        # What leaves a table may go on for the whole horizon.
        left = unsupported * np.sum(log.discount ** np.arange(beyond)) * fitted.table
        steps = float(max(own.weights.sum() + left, logged.weights.sum()))
        caveat = self._caveat(own, unsupported, shortfall) or self.impossible(estimate, beyond)
        return ModelEstimate(estimate, baseline, own, steps, unsupported, spread, caveat)

    def confounder(self, found: ModelEstimate) -> str | None:
        """A column of many labels that still goes with both the weights and the errors."""
        columns, fitted, weights = self.behaviour.columns, self.fitted, self.overlap.weights
        if self.behaviour.source == "logged" and self.behaviour.propensities is not None:
            return None
        errors = np.zeros(len(weights))
        errors[fitted.rows] = weights[fitted.rows] * np.nan_to_num(found.valuation.residuals)
        for at, labels in columns.crowded.items():
            bias = confounding(labels, columns.inputs.halves, weights, errors) * found.steps
            if bias > (found.estimate - found.logged).draws.std():
                return self.log.dataset.column_name(at)
        return None

    def impossible(self, estimate: Estimate, beyond: int) -> str | None:
        """Held against the log's most extreme rewards at every step."""
        low, high = self.log.bounds(beyond)
        slack = 0.01 * (high - low) + 1e-9 * max(-low, high)
        if not low - slack <= estimate.value <= high + slack:
            return "the estimate lies beyond what the logged rewards allow"
        if np.ptp(estimate.interval()) > high - low + slack:
            return "the interval is as wide as the logged rewards allow"
        return None

    def _unsupported(self, own: Valuation) -> tuple[float, float]:
        """The probability of leaving the log, and the share of decisions that surely do."""
        if self.fitted.table:
            return float(own.visits[self.fitted.unknown].sum().clip(0, 1)), 0.0
        rows, overlap = self.logged.rows, self.overlap
        visits = self.logged.fit.weights_for(own.visits).clip(min=0)
        visits *= own.visits[0] / visits.sum()
        lacking = visits * overlap.lacking[rows]
        unsupported = float(lacking.sum().clip(0, 1))
        if overlap.ratios is None:
            return unsupported, 0.0
        lost = visits * (1 - overlap.ratios[rows]) / visits.sum()
        return unsupported, float(lost.sum() - 3 * lost.std() * np.sqrt(len(lost)))

    def _caveat(self, own: Valuation, unsupported: float, shortfall: float) -> str | None:
        columns, weights = self.behaviour.columns, own.weights
        if self.behaviour.caveat:
            return self.behaviour.caveat
        if column := self._outside(own):
            return f"the policy takes {column} further than the log ever goes"
        if unsupported > MOST_UNSUPPORTED:
            share = percent(unsupported)
            return f"with a probability of {share} the policy does what was hardly tried"
        if shortfall > MOST_SHORTFALL:
            return (
                f"{percent(shortfall)} of the policy's decisions were hardly tried in like states"
            )
        if -weights[weights < 0].sum() > MOST_NEGATIVE * weights.sum():
            return "the policy leads to states that are unlike the log's"
        if not self.fitted.table and _effective(weights) < MIN_EFFECTIVE:
            return f"the marginal weights rest on fewer than {MIN_EFFECTIVE} steps"
        if columns.pictures:
            return "no model of pictures is fitted"
        if columns.table and columns.histories:
            return f"the outcomes depend on {columns.missing}, which the state lacks"
        if len(columns.histories) == MOST_HISTORIES:
            return f"the outcomes depend on {columns.missing}, in more ways than can be modelled"
        if self._autocorrelated(own):
            return "the model's errors persist from step to step, so it misses something"
        return None

    def _outside(self, own: Valuation) -> str | None:
        """A column whose mean under the policy lies beyond all of the log's values."""
        if self.features is None:
            return None
        means = own.visits / own.visits[0]
        for at, name in enumerate(self.features.lines, 1):
            low, high = self.design.chosen[:, at].min(), self.design.chosen[:, at].max()
            if name and abs(means[at] - (low + high) / 2) > 0.55 * (high - low) + 1e-6:
                return name
        return None

    def _autocorrelated(self, own: Valuation) -> bool:
        """Whether one residual foretells the next. It cannot, if the state is all there is."""
        fitted, log = self.fitted, self.log.whole
        rows, residuals = fitted.rows, own.residuals
        weights = self.design.weights[rows]
        if fitted.table:
            weights *= (self.design.taken @ fitted.unknown)[rows] == 0
        linked = 1 + np.flatnonzero((np.diff(rows) == 1) & (log.times[rows[1:]] > 0))
        if len(linked) < 2 or residuals.std() <= 1e-4 * max(map(abs, log.extremes)):
            return False
        both = weights[linked] * weights[linked - 1]
        products = both * residuals[linked] * residuals[linked - 1]
        surely = abs(products.sum()) - 3 * products.std() * np.sqrt(len(linked))
        return bool(surely > MOST_AUTOCORRELATION * both @ residuals[linked] ** 2)


def _beyond_chance(gap: Estimate) -> float:
    """Its size, shrunk by its standard error."""
    return float(np.sqrt(np.maximum(gap.value**2 - 4 * gap.draws.var(), 0)))


def _effective(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))
