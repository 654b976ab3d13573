"""The finite-sample bounds of fitted Q-iteration and of LSPI, with their terms measured apart.

    J* - J ≤ 2 √C (inherent + sampling) / (1 - γ)² + start

Iteration k fits Q_k to samples of a target: T Q_{k-1}, or for LSPI T^π Q_k. With Π the projection
on the features under the data μ, its error is at most ‖target - Π target‖_μ, which is inherent,
plus ‖Q_k - Π target‖_μ, which comes from sampling. Each iteration shrinks earlier errors by γ
(Munos 2003; Munos and Szepesvári 2008; Lazaric, Ghavamzadeh and Munos 2012).
"""

from typing import Any

import numpy as np
from scipy import linalg

from zoo_approx import EveryAction, Linear, every_pair
from zoo_core import Critic, Policy
from zoo_core.arrays import Array, Tree, masked
from zoo_core.functions import Function, Table
from zoo_core.model import Model
from zoo_core.policies import GreedyPolicy
from zoo_lab.diagnosis.exact import ExactAnalysis, bound, expectation, missing_pairs

MOST_STEPS, MOST_WORK = 50, 2 * 10**7
"""Of the search for each state's likeliest visit; and of a projection, in multiply-adds."""
NAMES = {"values": "FQI, finite sample", "policies": "LSPI, finite sample"}


def likeliest_visits(model: Model) -> Array:
    """For each pair, at least the probability that any policy takes it at any one step.

    After t backups, `best[s, x]` is the largest probability to be in x just t steps after s. Its
    maximum over s bounds every later step too, and falls with t.
    """
    best, likeliest = np.eye(model.n_states), model.initial
    masks = None if model.masks is None else model.masks[..., None]
    steps = MOST_WORK // (model.n_outcomes * model.n_states)
    for _ in range(min(max(steps, 1), MOST_STEPS)):
        ahead = (model.transitions @ best).reshape(model.n_states, model.n_actions, -1)
        best = masked(ahead, masks).max(axis=1)
        likeliest = np.maximum(likeliest, model.initial @ best)
    states = np.maximum(likeliest, best[model.reachable].max(axis=0))
    return np.asarray(states[:, None] * _possible(model))


def _possible(model: Model) -> Array:
    allowed = np.ones_like(model.rewards, bool) if model.masks is None else model.masks
    return np.asarray(allowed & model.reachable[:, None])


class FiniteSampleBound:
    """Follows every iteration of a learner that `iterates`. `state` is for the checkpoint."""

    def __init__(self, analysis: ExactAnalysis, iterates: str, state: dict[str, Tree]) -> None:
        self.analysis, self.model = analysis, analysis.model
        self.iterates, self.state = iterates, state
        self._rows = analysis.mdp.spaces.observations.rows()
        self._span: tuple[Any, Array | None] = None, None

    def begin(self, policy: Policy) -> None:
        """Before the first iteration. Fitted iteration starts from a policy's values, or zero."""
        if self.iterates == "policies":
            first = self.analysis.evaluation(policy)
            last, values = first.policy, first.values
        else:
            critic, masks = policy.critic, self.model.masks
            last = values = critic.v(self._rows, masks) if critic else np.zeros(len(self._rows))
        distance = abs(self.analysis.best.values - values)[self.model.reachable].max()
        errors = {"inherent": 0.0, "sampling": 0.0, "shares": np.ones_like(self.model.rewards)}
        self.state |= {"iterations": 0, "last": last, "distance": float(distance), **errors}

    def follow(self, policy: Policy, critic: Critic | None, counts: Array | None) -> None:
        """Measure an iteration. One that is not linear in features ends the account."""
        state, model, discount = self.state, self.model, self.analysis.discount
        if not state or critic is None or counts is None or not isinstance(policy, GreedyPolicy):
            state.clear()
            return
        q, roots = critic.action_values(self._rows), np.sqrt(counts / counts.sum()).ravel()
        if q is None or (span := self._basis(policy.scores, counts, roots)) is None:
            state.clear()
            return
        if self.iterates == "policies":
            target = model.backup(expectation(state["last"], q, axis=1), discount)
            state["last"] = self.analysis.mdp.table(policy)
        else:
            target = model.backup(state["last"], discount)
            state["last"] = masked(q, model.masks).max(axis=1)
        weighted = roots * target.ravel()
        projected = span @ (span.T @ weighted) if span.size else weighted
        errors = {"inherent": weighted - projected, "sampling": roots * q.ravel() - projected}
        for name, error in errors.items():
            state[name] = discount * state[name] + (1 - discount) * float(np.linalg.norm(error))
        state["shares"] = np.minimum(state["shares"], counts / counts.sum())
        state["iterations"] += 1
        state["features"] = span.shape[1] if span.size else int(np.count_nonzero(counts))

    def conclude(self, policy: Policy, counts: Array) -> dict[str, Any]:
        """The bound on the loss of the last iteration's policy, with its terms."""
        state, analysis, discount = self.state, self.analysis, self.analysis.discount
        visits, shares = likeliest_visits(self.model), state["shares"]
        missing = (visits > 0) & (shares == 0)
        ratios = np.divide(visits, shares, out=np.zeros_like(visits), where=shares > 0)
        concentrability = np.inf if missing.any() else float(ratios.max())
        start = discount ** state["iterations"] * state["distance"]
        start *= 2 / (1 - discount) if self.iterates == "values" else 1
        errors = 2 * concentrability**0.5 * (state["inherent"] + state["sampling"])
        limit = np.inf if missing.any() else errors / (1 - discount) ** 2 + start
        loss = analysis.best.value - analysis.evaluation(policy).value
        terms = {key: state[key] for key in ("inherent", "sampling", "iterations", "features")}
        terms |= {"concentrability": concentrability, "start": start, "samples": int(counts.sum())}
        row = bound(NAMES[self.iterates], "the start", loss, limit) | {"terms": terms}
        return row | {"missing": missing_pairs(analysis.mdp.spaces, visits * missing)}

    def _basis(self, q: Function, counts: Array, roots: Array) -> Array | None:
        """An orthonormal basis of the features times √μ; empty for a table, which spans all."""
        if isinstance(q, Table):
            return np.zeros((0, 0))
        joint = isinstance(q, EveryAction)
        if not isinstance(linear := q.function if isinstance(q, EveryAction) else q, Linear):
            return None
        n_actions, constant = self.model.n_actions, bool(np.any(linear.bias))
        if counts.size * linear.weights.size**2 > MOST_WORK:
            return None
        key = linear.features, constant, int(counts.sum())
        if key != self._span[0]:
            design = linear.features(every_pair(self._rows, n_actions) if joint else self._rows)
            design = np.column_stack([design, np.full(len(design), float(constant))])
            design = roots[:, None] * (design if joint else np.kron(design, np.eye(n_actions)))
            # Features of very different sizes would lose the small ones to the cut-off.
            lengths = np.linalg.norm(design, axis=0)
            self._span = key, linalg.orth(design / np.where(lengths > 0, lengths, 1))
        return self._span[1]
