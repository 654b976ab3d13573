"""The number by which runs on one problem are ranked."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo_core import InputError, Run, TabularMDP
from zoo_core.experience import MIN_EPISODES_TO_SPLIT
from zoo_core.runs import Plan


def estimate_in(result: Mapping[str, Any]) -> dict[str, Any]:
    """The off-policy estimates in the result of a run on a log, or nothing.

    Their values are those of the whole objective, which all runs share.
    """
    found = dict((result.get("estimates") or {}).get("off-policy") or {})
    return found | {
        key: found[f"whole_{key}"]
        for key in ("value", "interval", "logged_value")
        if f"whole_{key}" in found
    }


def flag_counts(runs: Iterable[Run]) -> dict[str, int]:
    """In how many of these runs the diagnosis found each fault."""
    diagnoses = (run.record["result"].get("diagnosis", {}) for run in runs)
    return dict(Counter(flag for each in diagnoses for flag in each.get("flags", [])))


@dataclass(frozen=True)
class Measure:
    """A key of a run's result."""

    key: str
    label: str
    sign: int = 1
    """-1 where less is better."""
    cross_fitted: bool = False
    elsewhere: bool = False
    """Whether it is taken in the runs' `eval_mdp`."""

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Measure":
        """The most exact one that means the same for all of these plans."""
        first = plans[0]
        remembers = any(plan.has_memory for plan in plans)
        tabular = isinstance(first.eval_mdp or first.mdp, TabularMDP) and not remembers
        places = {str([plan.plain()[k] for k in ("eval_mdp", "eval_mdp_args")]) for plan in plans}
        if len(places) > 1:
            raise InputError("Runs compare only in one place: give them all the same --eval-mdp.")
        elsewhere = first.eval_mdp is not None
        where = " in the evaluation MDP" * elsewhere
        one_discount = len({plan.discount for plan in plans}) == 1
        predictors = [p.algorithm.name for p in plans if p.algorithm.goal == "prediction"]
        if predictors:
            if len(predictors) < len(plans) or not tabular or not one_discount:
                raise InputError(
                    f"{predictors[0]} predicts values and improves no policy, so it is ranked only "
                    "beside other predictors, with one gamma, on a tabular MDP."
                )
            return cls("value_error", "value error", -1)
        if tabular and one_discount:
            return cls(
                "value", f"exact value{where} (gamma {first.discount:g})", elsewhere=elsewhere
            )
        if first.mdp is not None:
            return cls("return_mean", f"return{where}", elsewhere=elsewhere)
        assert first.split is not None
        judged = first.split.whole if first.config.holdout else first.split.training
        if judged.n_episodes < MIN_EPISODES_TO_SPLIT:
            raise InputError(
                "With no MDP, policies are ranked on episodes that they did not learn on. That "
                f"needs a log of at least {MIN_EPISODES_TO_SPLIT} episodes."
            )
        if not one_discount:
            raise InputError("Estimates from a log compare only at one gamma: give it as --gamma.")
        how = "on held-out episodes" if first.config.holdout else "by cross-fitting"
        label = f"value estimated {how} (gamma {first.discount:g})"
        return cls("estimates", label, cross_fitted=not first.config.holdout)

    def score(self, run: Run) -> tuple[float, float, float]:
        """A finished run's score, higher being better, then the least and most that it may be.

        Seeds average out the noise of an evaluation, but not that of the log which they share.
        """
        if self.key != "estimates":
            result = run.record["result"]["eval_mdp"] if self.elsewhere else run.record["result"]
            score = self._signed((result | result["scores"])[self.key])
            return score, score, score
        estimate = estimate_in(run.record["result"])
        low, high = estimate.get("interval") or (None, None)
        most = math.inf if high is None else self._signed(high)
        return self._signed(estimate.get("value")), self._signed(low), most

    def _signed(self, value: float | None) -> float:
        # Two solvers that agree must not be told apart by their rounding.
        return -math.inf if value is None else self.sign * float(f"{value:.9g}")
