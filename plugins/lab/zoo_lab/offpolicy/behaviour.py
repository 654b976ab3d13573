"""How the logged actions were chosen, and so how much each step says about another policy."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from zoo_approx import Outcome, importance_ratios, relevant_columns
from zoo_core import Dataset, Transitions
from zoo_core.arrays import Array
from zoo_core.spaces import Spaces
from zoo_lab.offpolicy import boosting, history
from zoo_lab.offpolicy.columns import Columns
from zoo_lab.offpolicy.log import Choices, distinct
from zoo_lab.offpolicy.neighbours import nearest_steps
from zoo_lab.offpolicy.score_tests import Groups, ScoreTest

RARE = 0.04
"""An action is rare in a state where its probability is below this share of its usual one."""
MOST_RATIO = 1e6
MOST_TESTED = 6
LEAST_UNEXPLAINED = 0.1
"""The deviation of log propensities, given the columns, that shows an unlogged cause."""
MOST_PERSISTENCE = 0.2
LEAST_PAIRS, MOST_SHARED = 30, 0.15
"""Of nearest steps, and the correlation between them of what an unlogged cause leaves."""
BANDWIDTH, REACH = 0.75, 0.1
"""In deviations of real actions about their mean in a state."""
LEAST_EXPLORED = 0.02
"""The share of a real action's variance that the state may not explain."""


@dataclass(frozen=True)
class Overlap:
    """A policy against the logged one, at each step."""

    ratios: Array | None
    """π / μ, where both are known."""
    weights: Array
    """Those, or for real actions the nearness of the logged action to the policy's."""
    lacking: Array
    """In the mean over like states, the policy's probability of what was not tried there."""
    untried: float = 0.0
    """Its probability of an action that the log never takes."""
    nearness: Array | None = None


class Behaviour:
    """The propensities: logged, or estimated by counts or boosted trees."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.log = columns, columns.log
        steps = self.log.steps
        self.inputs = columns.inputs
        dates = history.calendar(self.log)
        others = [h for h in columns.histories if all(h.name != each.name for each in dates)]
        for each in others + dates:
            self.inputs = self.inputs.beside(each.values, each.categorical)
        self.propensities, self.source = steps.propensities, "logged"
        self.probabilities: Array | None = None
        """Of each logged action in each state, where trees predict them."""
        self.trial = self.unexplained = False
        self.caveat: str | None = None
        """Why the weights of single steps cannot be trusted."""
        if self.log.dataset.spaces.actions.continuous:
            self._fit_real()
        else:
            self._fit_discrete()
        if steps.propensities is not None:
            self._look_for_hidden_cause(np.log(steps.propensities))

    def overlap(self, choices: Choices) -> Overlap:
        """For a policy that makes these choices."""
        log, ratios = self.log, None
        if choices.log_likelihoods is not None and self.propensities is not None:
            least = choices.log_likelihoods - np.log(MOST_RATIO)
            logs = np.maximum(np.log(self.propensities), least)
            ratios = importance_ratios(choices.log_likelihoods, logs)
        if log.dataset.spaces.actions.continuous:
            return self._real_overlap(choices, ratios)
        assert ratios is not None
        numbers, size = self.numbers(choices.actions), len(self.columns.states.rows)
        here = self.columns.states.numbers[log.here]
        untried = np.bincount(choices.states, choices.probabilities * (numbers < 0), size)[here]
        lacking = untried
        if self.probabilities is not None and not self.columns.table:
            rare = self.probabilities < 2 * RARE * self.shares
            wanted = choices.probabilities * (rare[choices.states, numbers] | (numbers < 0))
            met = ratios * rare[log.here, self.columns.actions]
            lacking = np.bincount(choices.states, wanted, size)[here] - met
        return Overlap(ratios, ratios, lacking, float(untried.mean()))

    @property
    def contradicted(self) -> bool:
        """Whether some action is taken more often than the logged propensities allow."""
        propensities = self.log.steps.propensities
        if propensities is None or self.log.dataset.spaces.actions.continuous:
            return False
        # For each action, 1[taken] / μ averages one, or less where it is impossible.
        inverses, count = 1 / propensities.clip(min=1 / MOST_RATIO), len(propensities)
        means, squares = (np.bincount(self.columns.actions, inverses**k) / count for k in (1, 2))
        errors = np.sqrt((squares - means**2).clip(min=0) / count)
        return bool((means - 4 * errors > 1.1).any())

    def numbers(self, actions: Array) -> Array:
        """The position of each among the logged actions, or -1."""
        known = self.columns.logged_actions
        first, numbers = distinct(np.concatenate([known, actions]))
        return np.where(first < len(known), first, -1)[numbers[len(known) :]]

    def _fit_discrete(self) -> None:
        columns, log, actions = self.columns, self.log, self.columns.actions
        self.shares = np.bincount(actions) / len(actions)
        if columns.table:
            situations = columns.states.numbers[log.here]
        else:  # In a trial, only the masks say anything about the action.
            masks = log.steps.masks
            situations = np.zeros_like(actions) if masks is None else distinct(masks)[1]
        pairs = distinct(situations, actions)[1]
        estimated = np.bincount(pairs)[pairs] / np.bincount(situations)[situations]
        if not columns.table:
            estimated = self._by_trees(estimated, self._causes(situations))
        if self.propensities is None:
            self.propensities, self.source = estimated, "estimated"

    def _causes(self, situations: Array) -> list[int]:
        """The inputs that the actions depend on, by a test that needs fewer rows than trees do."""
        log, values = self.log, self.inputs.values[self.log.here]
        spaces = [
            Discrete(int(column.max()) + 1) if categorical else Box(-np.inf, np.inf, ())
            for column, categorical in zip(values.T, self.inputs.categorical, strict=True)
        ]
        steps = Transitions(values, 0 * situations, np.empty(0), values, *[log.here >= 0] * 2)
        causes = set()
        for action in np.argsort(-self.shares)[1:MOST_TESTED]:
            taken = self.columns.actions == action
            usual = np.bincount(situations, taken) / np.bincount(situations)
            decisions = replace(steps, rewards=taken - usual[situations])
            causes |= {*relevant_columns(Dataset(decisions, Spaces.of(Tuple(spaces), Discrete(1))))}
        return sorted(causes)

    def _by_trees(self, estimated: Array, causes: list[int]) -> Array:
        """Trees on the columns that seem to matter, since idle ones distract them; then on all."""
        log, actions, inputs = self.log, self.columns.actions, self.inputs
        added = range(self.columns.rows.shape[1], len(inputs.categorical))
        relevant = sorted({*causes, *self.columns.screen.kept, *added})
        views = [inputs.only(relevant)] if relevant else []
        if len(relevant) < len(inputs.categorical) and self.propensities is None:
            views.append(inputs)
        for view in views:
            if (found := boosting.classification(view, actions, log.here)) is None:
                return estimated
            predicted = np.maximum(found[log.here, actions], RARE * self.shares[actions])
            gains, expected = np.log(predicted / estimated), causes and self.probabilities is None
            if gains.mean() > 0 if expected else boosting.surely_positive(gains):
                estimated, self.probabilities = predicted, found
        self.trial = self.probabilities is None and not causes
        return estimated

    def _fit_real(self) -> None:
        log, actions = self.log, self.log.steps.actions.astype(np.float64)
        self.means = np.tile(actions.mean(axis=0), (len(self.inputs.values), 1))
        for at, part in enumerate(actions.T):
            if trees := boosting.regression(self.inputs[log.here], part):
                self.means[:, at] = trees(self.inputs)
        offsets = actions - self.means[log.here]
        self.deviations = np.where(np.ptp(actions, axis=0) > 0, offsets.std(axis=0), 1.0)
        self.reach = np.quantile(offsets / self.deviations, [0.002, 0.998], axis=0)
        if (offsets.var(axis=0) < LEAST_EXPLORED * actions.var(axis=0)).any():
            self.caveat = "the logged actions hardly vary between like states"

    def _real_overlap(self, choices: Choices, ratios: Array | None) -> Overlap:
        log = self.log
        wanted = choices.actions[log.here]
        shifts = (wanted - self.means[log.here]) / self.deviations
        far = ((shifts < self.reach[0] - REACH) | (shifts > self.reach[1] + REACH)).any(axis=1)
        if ratios is not None:
            return Overlap(ratios, ratios, far * 1.0)
        width = BANDWIDTH**2 * wanted.shape[1]
        logs = -np.sum(((log.steps.actions - wanted) / self.deviations) ** 2, axis=1) / (2 * width)
        nearness = np.exp(logs - logs.max())
        if self.propensities is not None:
            logs -= np.log(self.propensities)
        else:  # What Gaussian actions would give on average, so that all states count alike.
            logs += np.sum(shifts**2, axis=1).clip(max=9 * wanted.shape[1]) / (2 * (width + 1))
        weights = np.exp(logs - logs.max())
        return Overlap(None, weights / weights.mean(), far * 1.0, nearness=nearness)

    def _look_for_hidden_cause(self, logs: Array) -> None:
        """Weights undo an unlogged cause within its step, but not what it does to later ones."""
        columns, log = self.columns, self.log
        if log.dataset.spaces.actions.continuous:
            return
        left = columns.residuals(Outcome(logs))
        if left.std() > LEAST_UNEXPLAINED:
            left = columns.refined(Outcome(logs), left, self.inputs)
        if not left.std() > LEAST_UNEXPLAINED:
            return
        # A model also leaves what it is too coarse for, but like steps have that in common.
        one, other = nearest_steps(self.inputs[log.here], columns.actions, log.episodes)
        if _agree(gaps := logs[one] - logs[other]):
            return
        twins = (self.inputs.values[one] == self.inputs.values[other]).all(axis=1)
        shared, whole = left[one] @ left[other], np.sum(left[one] ** 2 + left[other] ** 2) / 2
        self.unexplained = bool(shared < MOST_SHARED * whole) and not _agree(gaps[twins])
        again = np.flatnonzero((log.times > 0) & (columns.actions == np.roll(columns.actions, 1)))
        products = left[again] * left[again - 1] - MOST_PERSISTENCE * left[again] ** 2
        if not (len(again) and boosting.surely_positive(products)):
            return
        for outcome in columns.outcomes:
            rows = columns.screen.rows(outcome)
            groups = Groups(columns.screen.groups[rows])
            residuals = columns.refined(outcome, columns.residuals(outcome), self.inputs)
            least = history.LEAST_EFFECT * outcome.values.var()
            test = ScoreTest(groups.sorted(residuals), groups, least)
            if test.evidence(groups.sorted(left[None, rows])):
                self.caveat = (
                    "something that is not logged drove both the decisions and their outcomes, "
                    "and lasts from step to step"
                )
                return


def _agree(gaps: Array) -> bool:
    return bool(len(gaps) >= LEAST_PAIRS and gaps.std() < LEAST_UNEXPLAINED)
