"""`advise` as a learner, so that it is an ordinary run. An iteration tries one candidate."""

import logging
import sys
from functools import cached_property
from typing import Any

import loky
import numpy as np
import pydantic
from tqdm import tqdm

from zoo_core import Critic, DatasetSource, Learner, Policy, Settings, setting
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_core.plugin import Budget
from zoo_core.storage import name_of
from zoo_lab.advice import simple, summary
from zoo_lab.advice.candidates import LEARNER, VARIANT, Candidate, Roster
from zoo_lab.advice.choice import Entry, agenda, choose, leader
from zoo_lab.advice.contest import Contest
from zoo_lab.advice.fitting import Fitter
from zoo_lab.limits import parse_limits
from zoo_lab.offpolicy.cross_fitting import CrossFitting
from zoo_lab.offpolicy.estimation import MIN_EPISODES, one_thread

UNFINISHED = "This advice is unfinished. Its policy only imitates today's decisions."


class AdviceSettings(Settings):
    """The candidates, and the limits on them."""

    learners: tuple[Any, ...] = setting(
        (), "The learners to try, or `all`; by default those that suit the log"
    )
    limit: tuple[str, ...] = setting((), "Caps on an action's share of the decisions, as call=10%")
    jobs: int | None = setting(
        None, "Processes that fit candidates; by default one for each core", ge=1, le=10_000
    )

    @pydantic.field_validator("learners", "limit", mode="before")
    @classmethod
    def _listed(cls, value: Any, about: pydantic.ValidationInfo) -> Any:
        values = [value] if isinstance(value, str | type) else value
        if about.field_name == "limit" or not isinstance(values, list | tuple):
            return values
        return [name_of(each) if isinstance(each, str) else each for each in values]


class Advisor(Learner[AdviceSettings, DatasetSource]):
    """Tries the best constant, each learner, the leader's other strengths and a tree."""

    settings_class = AdviceSettings
    remembers = ("entries", "unlimited", "advised", "advised_critic", "estimates", "caution")
    divergence_margin = np.inf

    def __init__(self, settings: AdviceSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        data = source.data
        self.limits = parse_limits(settings.limit, data.spaces.actions)
        self.roster = roster = Roster(data, settings.learners)
        self.folds = CrossFitting(data, source.discount, int(rng.integers(2**63)))
        self.fitter = Fitter(self.folds, roster, settings.jobs or int(loky.cpu_count()))
        self.contest, self.free = (Contest(roster, self.fitter, each) for each in (self.limits, {}))
        self.entries: list[Entry] = []
        self.unlimited: list[Entry] = []
        """The same candidates without the limits, if there are any."""
        self.advised = simple.imitation(data, rng)
        self.contest.require_feasible(self.advised)
        self.advised_critic: Critic | None = None
        self.caution = UNFINISHED
        # For the progress bar: a constant, the learners, one's variants, a tree and the refit.
        variants = max(map(len, map(roster.variants, roster.algorithms)), default=0)
        most = len(roster.defaults) + variants + 3
        source.budget = Budget(source.budget.steps, min(most, source.budget.iterations or most))

    @property
    def policy(self) -> Policy:
        """Today's decisions, until a candidate is shown better."""
        return self.advised

    @property
    def critic(self) -> Critic | None:
        """That of the learner that won, if one did."""
        return self.advised_critic

    def step(self) -> Metrics:
        """Try the next candidate; or, after the last, conclude."""
        waiting = agenda(self.entries, self.roster, simple.single_decisions(self.source.data))
        if self.source.data.n_episodes >= MIN_EPISODES:
            self._look_ahead(waiting)
        with one_thread():
            if self._obstacle or not waiting:
                self._conclude()
                return {}
            self.entries.append(entry := self.contest.enter(waiting[0]))
            if self.limits:
                self.unlimited.append(self.free.enter(waiting[0]))
        with tqdm.external_write_mode(sys.stderr):
            logging.getLogger("zoo").info(summary.progress_line(entry))
        return {"gain": entry.gain.value} if entry.reliable else {}

    def close(self) -> None:
        """End the processes."""
        self.fitter.close()

    @cached_property
    def _obstacle(self) -> str | None:
        """Why this log can show no policy to be better. No candidate is then tried."""
        actions = self.source.data.transitions.actions
        if len(actions) >= MIN_EPISODES and (actions == actions[0]).all():
            return "every decision in it is the same"
        return self.folds.estimator.fatal(self.folds.sample.bootstrap)

    def _look_ahead(self, waiting: list[Candidate]) -> None:
        """Give spare cores the fits that will be needed, and then the likeliest refit."""
        for candidate in (each for each in waiting if each.sort in (LEARNER, VARIANT)):
            self.fitter.start(candidate, *range(self.folds.count))
        if len(self.entries) > len(self.roster.defaults):
            likely = leader([each for each in self.entries if each.candidate.sort == LEARNER])
            if waiting and likely and likely.better:
                self.fitter.start(likely.candidate, None)

    def _conclude(self) -> None:
        """Fit the choice to every episode. If that policy does not hold up, choose again."""
        exceeded, tree = self.contest.exceeded(self.source.data.transitions.actions), None
        while chosen := choose(self.entries, must_change=bool(exceeded)):
            if fit := self.contest.refit(chosen):
                self.advised, self.advised_critic = fit.policy, fit.policy.critic
                self.source.notes += fit.notes
                break
        if chosen and chosen.candidate.sort in (LEARNER, VARIANT):
            tree = self.contest.enter(Candidate.tree(chosen.candidate), imitating=True)
        self.close()
        outcome = summary.Outcome(
            entries=self.entries,
            chosen=chosen,
            tree=tree,
            unlimited=self.unlimited,
            skipped=self.roster.skipped,
            limits=self.limits,
            exceeded=exceeded,
            folds=self.folds.count,
            obstacle=self._obstacle,
            logged=self.folds.estimator.appraise_logged(),
        )
        self.source.notes += outcome.notes
        self.estimates, self.caution, self.converged = outcome.estimates(), outcome.caution, True
