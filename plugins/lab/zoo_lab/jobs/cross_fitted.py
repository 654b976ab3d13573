"""A run on a log alone, judged by cross-fitting as `zoo advise` judges a candidate."""

from dataclasses import dataclass, replace

import numpy as np

from zoo_core import Dataset, Policy, Run, load_policy
from zoo_core.runs import Plan
from zoo_core.storage import Format, load_tree, save_tree
from zoo_core.training import Training
from zoo_lab.offpolicy.bootstrap import Estimate
from zoo_lab.offpolicy.cross_fitting import CrossFitting, learned
from zoo_lab.offpolicy.estimation import one_thread

GAIN, FORMAT = "gain.safetensors", Format("gain", [])
"""The gain on each resampled log, by which runs with one `seed` are compared in pairs."""


@dataclass(frozen=True)
class CrossFitted:
    """A run listener. The run itself learns on every episode, and its verdict allows for rivals."""

    candidates: int
    seed: int

    def zoo_run_started(self, training: Training) -> None:
        """Learn without each fold, unless a checkpoint has the result."""
        if "cross-fitted" not in training.memory:
            with one_thread():
                training.memory["cross-fitted"] = self._estimates(training)
        training.estimates |= training.memory["cross-fitted"]

    def _estimates(self, training: Training) -> dict[str, object]:
        plan = training.plan
        assert plan.split is not None
        data = plan.split.training
        unseen = np.ones(data.n_episodes, bool)
        for earlier in training.source.episode_fingerprints:  # Of the policies that it was given.
            unseen &= ~earlier.find_in(data)
        if unseen.sum() < 2:
            return {}
        folds = CrossFitting(data, plan.discount, self.seed, unseen)
        policies = [_policy(plan, folds.without(fold)) for fold in range(folds.count)]
        found = folds.appraise(policies, self.candidates)
        save_tree(training.run.path / GAIN, vars(found.whole_gain), FORMAT)
        return {"off-policy": replace(found, constant=folds.estimator.best_constant()).plain()}


def stored_gain(run: Run) -> Estimate | None:
    """Over the logged policy, if the run was cross-fitted."""
    return Estimate(**load_tree(run.path / GAIN, FORMAT)) if (run.path / GAIN).exists() else None


def _policy(plan: Plan, data: Dataset) -> Policy:
    assert plan.split is not None
    plan = replace(plan, split=replace(plan.split, training=data))
    source = plan.make_source()
    source.load_policy = load_policy
    learner = plan.make_learner(source)
    if plan.config.init is not None:
        learner.start_from(source.policy(plan.config.init))
    return learned(learner)
