"""Runs every estimator on a policy, and decides which of them, if any, deserves trust."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from zoo_approx import evenly_censored
from zoo_core import Dataset, InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.envs import translate
from zoo_core.experience import action_slots
from zoo_lab.offpolicy import weighting
from zoo_lab.offpolicy.appraisal import NAMES, Appraisal, Beyond, Constant, percent
from zoo_lab.offpolicy.behaviour import Behaviour
from zoo_lab.offpolicy.bootstrap import Bootstrap, Estimate
from zoo_lab.offpolicy.columns import Columns
from zoo_lab.offpolicy.history import MOST_HISTORIES
from zoo_lab.offpolicy.log import Choices, Log
from zoo_lab.offpolicy.model import MIN_EFFECTIVE, MOST_UNSUPPORTED, Model
from zoo_lab.offpolicy.regression import FEW
from zoo_lab.offpolicy.sensitivity import overturning_factor
from zoo_lab.offpolicy.tails import heavy_tail
from zoo_lab.offpolicy.weighting import Weights

MIN_EPISODES = 20
MIN_EVENTS = 10
MOST_UNTRIED = 0.01
SLIGHT = 0.05
"""So much of the discounted weight may lie beyond the records unvalued."""
MOST_CONSTANTS, RANKING_STEPS = 10, 300_000


def one_thread() -> threadpool_limits:
    """With several threads, sums would round differently on each machine."""
    return threadpool_limits(1)


def appraise(
    policy: Policy, dataset: Dataset, discount: float, rng: Rng, unseen: Array | None = None
) -> Appraisal:
    """Estimate a policy's value from the episodes that it did not learn on: all, or the `unseen`.

    Generators with equal seeds resample the same episodes, so that estimates can be paired.
    """
    unseen = np.ones(dataset.n_episodes, bool) if unseen is None else unseen
    if unseen.sum() < 2:
        raise InputError(
            "An interval needs at least two episodes that the policy did not learn on."
        )
    if policy.spaces != dataset.spaces:  # Or else the log was read for this policy.
        policy = translate(policy, dataset.spaces, dataset.notes)
    with one_thread():
        estimator = Estimator(dataset, discount, rng)
        found = estimator.appraise(estimator.choices(policy), estimator.sample(unseen))
        return replace(found, constant=estimator.best_constant())


@dataclass(frozen=True)
class Sample:
    """The episodes that an estimate is averaged over."""

    log: Log
    bootstrap: Bootstrap
    logged: Estimate
    """The logged policy's mean return."""


class Estimator:
    """All that a log shows before any policy is known."""

    def __init__(self, dataset: Dataset, discount: float, rng: Rng) -> None:
        self.log = Log(evenly_censored(dataset), discount)
        self.seed, self.rng = int(rng.integers(2**63)), rng
        units = units_of(self.log.dataset)
        self.columns = Columns(self.log, rng.permutation(units.max() + 1)[units] % 2)
        self.behaviour = Behaviour(self.columns)
        self.tail = heavy_tail(self.log.steps.rewards)
        self.merged: Array | None = None
        """If a table's states are divided between folds: which state of the whole log each is."""

    def sample(self, episodes: Array) -> Sample:
        """Of these episodes."""
        log = self.log if episodes.all() else self.log.part(episodes)
        bootstrap = Bootstrap(units_of(log.dataset), np.random.default_rng(self.seed))
        logged = weighting.weighted_mean(Weights.of(log, np.ones(len(log.here))), bootstrap)
        return Sample(log, bootstrap, logged)

    def choices(self, policy: Policy) -> Choices:
        """What a policy does in the log's states."""
        return Choices.of(policy, self.log, self.columns.states, self.columns.table, self.rng)

    def appraise(
        self,
        choices: Choices,
        sample: Sample,
        boosted: bool = True,
        candidates: float = 1,
        folds: int = 0,
    ) -> Appraisal:
        """Of a policy that makes these choices. The last two are as in an `Appraisal`."""
        log, bootstrap, behaviour = sample.log, sample.bootstrap, self.behaviour
        overlap = behaviour.overlap(choices)
        model = Model(behaviour, choices, overlap, log, bootstrap, boosted)
        recorded = model.over(0)
        logged, size = recorded.logged if log.scattered else sample.logged, None
        estimators, caveats = {"fqe": recorded.checked(logged)}, {"fqe": recorded.caveat}
        if log.scattered:
            caveats["dr"] = "single transitions give no importance weights"
        elif choices.log_likelihoods is None:
            caveats["dr"] = "a fixed real action never equals a logged one, so there are no weights"
        elif overlap.ratios is None:
            caveats["dr"] = "the log has no densities of its real actions, so there are no weights"
        else:
            weights = Weights.of(log, overlap.ratios[log.here])
            lacking = recorded.unsupported
            if self.merged is not None:  # Weights need an action only somewhere in the log.
                lacking = min(lacking, self._rare(choices, weights, self.merged))
            size, missing = weights.effective_size(), _missing(weights, lacking)
            found = {
                "wpdis": weighting.weighted_mean(weights, bootstrap),
                "dr": weighting.doubly_robust(weights, model.design, bootstrap),
            }
            for name, estimate in found.items():
                estimators[name] = replace(
                    estimate, size=size, bias_bound=missing * recorded.spread
                )
            caveats["dr"] = _weights_caveat(size, missing) or model.impossible(estimators["dr"], 0)
        fatal = self.fatal(bootstrap, overlap.untried)
        if not fatal and (column := model.confounder(recorded)):
            fatal = (
                f"actions and outcomes both depend on {column}, which has too few rows for each "
                "label to adjust for it"
            )
        if fatal:
            caveats = dict.fromkeys(caveats, fatal)
        beyond, whole = None, recorded
        if log.beyond:
            model, first = model.onward(), model
            early, whole = recorded if model is first else model.over(0), model.over(log.beyond)
            parts = (whole.since(early), whole.logged - early.logged)
            beyond = Beyond(log.beyond, whole.share_beyond(early), *parts, whole.caveat)
            beyond = None if beyond.caveat and beyond.share <= SLIGHT else beyond
        appraisal = Appraisal(
            estimators=estimators,
            caveats=caveats | {"wpdis": caveats["dr"]},
            logged=logged,
            effective_size=size,
            propensities=None if overlap.ratios is None else behaviour.source,
            unsupported=recorded.unsupported,
            episodes=log.dataset.n_episodes,
            available=self.log.dataset.n_episodes,
            discount=log.discount,
            horizon=log.horizon,
            scattered=log.scattered,
            beyond=beyond,
            remarks=self._remarks(),
            candidates=candidates,
            folds=folds,
        )
        if appraisal.verdict == "cannot tell" or self.log.steps.propensities is not None:
            return appraisal
        sign = 1 if appraisal.verdict == "better" else -1
        margin = min(abs(end) for end in appraisal.gain_interval(appraisal.whole_gain))
        rows, valuation = model.fitted.rows, whole.valuation
        others = 1 if behaviour.propensities is None else 1 - behaviour.propensities[rows]
        factor = overturning_factor(
            abs(valuation.weights) * others, sign * valuation.residuals, margin
        )
        return replace(appraisal, overturning_factor=factor)

    def _rare(self, choices: Choices, weights: Weights, merged: Array) -> float:
        """The discounted probability of choosing what the whole log hardly has in that state."""
        columns, log = self.columns, weights.log
        size, here = len(columns.logged_actions) + 1, columns.states.numbers[self.log.here]
        cells, counts = np.unique(merged[here] * size + columns.actions + 1, return_counts=True)
        wanted = merged[choices.states] * size + self.behaviour.numbers(choices.actions) + 1
        rare = choices.probabilities * ~np.isin(wanted, cells[counts >= FEW])
        by_step = np.bincount(choices.states, rare, len(merged))[here[log.here]]
        return float(log.per_episode(log.discounts * weights.before * by_step).mean())

    def appraise_logged(self) -> Appraisal:
        """Of the logged policy itself, which gains nothing."""
        log, count = self.log, self.log.dataset.n_episodes
        logged = self.sample(np.ones(count, bool)).logged
        caveat = "single transitions give no returns" if log.scattered else None
        return Appraisal(
            estimators={"dr": logged},
            caveats=dict.fromkeys(NAMES, caveat),
            logged=logged,
            effective_size=count,
            propensities=None,
            unsupported=0.0,
            episodes=count,
            available=count,
            discount=log.discount,
            horizon=log.horizon,
            scattered=log.scattered,
            beyond=None,
            remarks=self._remarks(),
        )

    def common_actions(self) -> Array:
        """Those that can be judged as constant policies: the commonest, or a few quantiles."""
        log, columns, decoder = self.log, self.columns, self.log.dataset.spaces.actions
        counts = np.bincount(columns.actions)
        if decoder.continuous:
            levels = np.quantile(log.steps.actions, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
            actions = levels.round(2).astype(decoder.dtype)
        else:
            order = np.argsort(-counts, kind="stable")[:MOST_CONSTANTS]
            episodes = [len(np.unique(log.episodes[columns.actions == each])) for each in order]
            actions = columns.logged_actions[order[np.array(episodes, int) >= MIN_EPISODES]]
        if decoder.sort == "multi-discrete" and log.steps.masks is not None:
            always = np.flatnonzero(log.steps.masks.all(axis=0))
            actions = actions[np.isin(action_slots(decoder, actions), always).all(axis=1)]
        return actions if log.dataset.n_episodes >= MIN_EPISODES else actions[:0]

    def best_constant(self, actions: Array | None = None, share: float = 1) -> Constant | None:
        """Nothing was learned for it, so every episode counts. They `share` the error rate."""
        log, columns, decoder = self.log, self.columns, self.log.dataset.spaces.actions
        actions = self.common_actions() if actions is None else actions
        if len(actions) == 0:
            return None
        sample = self.sample(np.ones(log.dataset.n_episodes, bool))
        choices = [Choices.constant(action, log, columns.states) for action in actions]
        every = 1 + len(log.here) // RANKING_STEPS
        some = self.sample(np.arange(log.dataset.n_episodes) % every == 0) if every > 1 else sample
        rough = [self.appraise(each, some, boosted=False) for each in choices]
        at = max(range(len(rough)), key=lambda at: (rough[at].reliable, rough[at].whole_gain.value))
        best = self.appraise(choices[at], sample, candidates=len(actions) / share)
        return Constant(decoder.plain(actions[at]), best, actions[at])

    def fatal(self, bootstrap: Bootstrap, untried: float = 0.0) -> str | None:
        """What no estimator can make up for."""
        if untried > MOST_UNTRIED:
            return f"{percent(untried)} of its actions were never taken in these episodes"
        if (count := bootstrap.size) < MIN_EPISODES:
            episodes = "one episode is" if count == 1 else f"{count} episodes are"
            return f"{episodes} too few to evaluate on, and {MIN_EPISODES} are needed"
        steps = self.log.steps
        usual = np.median(steps.rewards)
        ends = steps.terminated & (usual != 0 and not steps.terminated.all())
        if np.sum((steps.rewards != usual) | ends) < MIN_EVENTS:
            return "nearly every step has the same outcome, so nothing shows what would change it"
        if self.behaviour.contradicted:
            return (
                "the logged propensities do not fit how often the actions were taken. Each has to "
                "be the probability of its own row's action"
            )
        if self.tail:
            return (
                f"the rewards have a heavy tail: a few large {self.tail} decide the mean, and "
                "larger ones may be yet to come"
            )
        return None

    def _remarks(self) -> list[str]:
        columns, behaviour, remarks = self.columns, self.behaviour, []
        if columns.histories:
            full = columns.table or len(columns.histories) == MOST_HISTORIES
            done = "" if full else " The estimate takes that into account."
            remarks.append(
                f"The state is incomplete: the outcomes also depend on {columns.missing}.{done} "
                "A policy could do better with a column for it."
            )
        if behaviour.unexplained and not behaviour.caveat:
            remarks.append(
                "The columns do not explain the logged propensities, so something else may have "
                "gone into the decisions. Weighting by the propensities corrects for it."
            )
        if behaviour.trial and behaviour.source == "estimated":
            remarks.append(
                "The logged actions do not depend on the columns, so the log is taken for a "
                "randomised trial."
            )
        return remarks


def units_of(dataset: Dataset) -> Array:
    """The pieces of one named episode go together, unless the names are too few."""
    if dataset.n_groups < MIN_EPISODES:
        return np.arange(dataset.n_episodes)
    return dataset.group_numbers()[dataset.starts]


def _missing(weights: Weights, unsupported: float) -> float:
    """The model's count of what the log lacks, kept within what the weights allow."""
    lost, error = weights.shortfall()
    return float(np.clip(unsupported, abs(lost) - 3 * error, abs(lost) + 2 * error).clip(0, 1))


def _weights_caveat(size: float, missing: float) -> str | None:
    if size < MIN_EFFECTIVE:
        return f"the importance weights collapse, to an effective sample size of {size:.0f}"
    if missing > MOST_UNSUPPORTED:
        return f"the importance weights fail to account for {percent(missing)} of the policy"
    return None
