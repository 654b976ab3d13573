"""Makes a candidate's policies, and judges them on the episodes that they did not learn on."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from zoo_core import Dataset, Policy, RunFailed
from zoo_core.arrays import Array
from zoo_core.errors import ZooError
from zoo_lab.advice import simple
from zoo_lab.advice.candidates import CONSTANT, TREE, Candidate, Roster
from zoo_lab.advice.choice import Entry
from zoo_lab.advice.fitting import Fit, Fitter
from zoo_lab.limits import limit_policy
from zoo_lab.limits.parsing import action_names
from zoo_lab.offpolicy.appraisal import Constant
from zoo_lab.offpolicy.cross_fitting import CrossFitting
from zoo_lab.rules.simplifying import simplified


class Contest:
    """The candidates for one log, under some `limits` or none."""

    def __init__(self, roster: Roster, fitter: Fitter, limits: dict[str, float]) -> None:
        self.roster, self.fitter, self.limits = roster, fitter, limits
        self.folds: CrossFitting = fitter.folds
        self.data = self.folds.data
        self._learned = cache(self._fit_learner)

    def enter(self, candidate: Candidate, imitating: bool = False) -> Entry:
        """A candidate that fails is reported. An `imitating` tree only copies its teacher."""
        if candidate.sort == CONSTANT:
            if (best := self.constant) is None:
                return Entry(candidate, error="no action is common enough, and within the limits")
            named = replace(candidate, name=f"always {best.label}")
            return Entry.of(named, replace(best.appraisal, constant=best))
        try:
            fits = [self._fit(candidate, fold, imitating) for fold in range(self.folds.count)]
            share = self.roster.share(((imitating and candidate.teacher) or candidate).sort)
            found = self.folds.appraise([each.policy for each in fits], 1 / share)
        except (Exception, SystemExit) as error:
            return Entry(candidate, error=_cause(error))
        return Entry.of(candidate, replace(found, constant=self.constant))

    def refit(self, entry: Entry) -> Fit | None:
        """On every episode. If that goes wrong, the entry gets the reason.

        The estimate is of the way of learning, and one fit of an unsteady learner can still be bad.
        """
        try:
            fit = self._fit(entry.candidate, None)
            if entry.candidate.sort != CONSTANT:
                found = self.folds.in_sample(fit.policy)
                if not found.reliable or (entry.better and found.verdict != "better"):
                    raise RunFailed("it learned a policy that the log does not bear out")
        except (Exception, SystemExit) as error:
            entry.error = f"on the whole log, {_cause(error)}"
            return None
        return fit

    @cached_property
    def constant(self) -> Constant | None:
        """The best of those that keep the limits."""
        estimator, steps = self.folds.estimator, self.data.transitions
        actions = estimator.common_actions()
        if self.limits:
            policies = (simple.constant(each, estimator.log) for each in actions)
            taken = (each.act(steps.observations, steps.masks) for each in policies)
            actions = actions[np.array([not self.exceeded(each) for each in taken], bool)]
        return estimator.best_constant(actions, self.roster.share(CONSTANT))

    def require_feasible(self, policy: Policy) -> None:
        """Refuse limits that the masks rule out for any policy, such as this one."""
        if self.limits and (masks := self.data.transitions.masks) is not None:
            free = [name not in self.limits for name in action_names(self.data.spaces.actions)]
            if not masks[:, free].any(axis=1).all():
                self._limited(policy, self.data)

    def exceeded(self, actions: Array) -> list[str]:
        """The limits that these decisions break."""
        if not self.limits:
            return []
        names = action_names(self.data.spaces.actions)
        shares = np.bincount(actions, None, len(names)) / len(actions)
        return [name for name, most in self.limits.items() if shares[names.index(name)] > most]

    def _fit(self, candidate: Candidate, fold: int | None, imitating: bool = False) -> Fit:
        """On all episodes but those of `fold`."""
        if candidate.sort == CONSTANT:
            assert self.constant is not None
            policy = simple.constant(self.constant.encoded, self.folds.estimator.log)
        elif candidate.sort == TREE:
            teacher = self._learned(candidate.teacher, fold).policy if candidate.teacher else None
            if imitating and teacher:  # As the report shows it.
                return Fit(simplified(teacher, self.folds.without(fold)), [])
            propensities = None
            if simple.single_decisions(self.data):
                known = self.folds.estimator.behaviour.propensities
                propensities = known if known is None else known[self.folds.folds != fold]
            policy = simple.tree(self.folds.without(fold), teacher, propensities)
        else:
            return self._learned(candidate, fold)
        return Fit(self._limited(policy, self.folds.without(fold)), [])

    def _fit_learner(self, candidate: Candidate, fold: int | None) -> Fit:
        fit = self.fitter.result(candidate, fold)
        return replace(fit, policy=self._limited(fit.policy, self.folds.without(fold)))

    def _limited(self, policy: Policy, data: Dataset) -> Policy:
        return limit_policy(policy, data, self.limits) if self.limits else policy


def _cause(error: Exception | SystemExit) -> str:
    return str(error) if isinstance(error, ZooError) else repr(error)
