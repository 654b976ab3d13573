"""Safe policy improvement with baseline bootstrapping (Laroche et al. 2019)."""

from typing import Any

import numpy as np

from zoo_core import Critic, DatasetSource, InputError, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng, masked
from zoo_core.critic import QCritic
from zoo_core.learner import Metrics
from zoo_core.policies import ProbabilityPolicy
from zoo_pessimistic.counts import CountModel, SweepSettings

ROUNDING = 0.01
"""How far logged probabilities may disagree and still come from one policy."""


class SPIBBSettings(SweepSettings):
    """The baseline, and the evidence needed to leave it."""

    min_count: int = setting(
        20,
        "An action logged fewer times in a state keeps the baseline's probability there",
        ge=1,
        search=Range(3, 100, log=True),
    )
    behaviour: Any = setting(
        None,
        "The baseline: `counts`, a named policy or a run; by default the log's propensities "
        "where it has them, and otherwise its counts",
    )


def improve(q: Array, baseline: Array, trusted: Array) -> Array:
    """π = the baseline on untrusted actions; the best trusted action gets all that is left."""
    policy = np.where(trusted, 0.0, baseline)
    policy[np.arange(len(q)), masked(q, trusted).argmax(axis=1)] += (baseline * trusted).sum(axis=1)
    return policy


def logged_baseline(model: CountModel, propensities: Array | None) -> Array:
    """Each state's propensities if they describe one policy, and otherwise its frequencies.

    The probability of actions that were never drawn goes to those that were.
    """
    frequencies: Array = model.counts / model.counts.sum(axis=1, keepdims=True)
    if propensities is None:
        return frequencies
    stated = model.mean(propensities)
    scatter = model.mean(abs(propensities - stated.ravel()[model.pairs]))
    missing = 1 - stated.sum(axis=1, keepdims=True)
    one_policy = (scatter.max(axis=1, keepdims=True) <= ROUNDING) & (missing >= -ROUNDING)
    baseline = np.where(one_policy, stated + missing.clip(min=0) * frequencies, frequencies)
    return np.asarray(baseline / baseline.sum(axis=1, keepdims=True))


def named_baseline(source: DatasetSource, name: Any) -> Array:
    """A policy's probabilities in every state."""
    if not isinstance(name, str | Policy) and not hasattr(name, "__fspath__"):
        raise InputError(f"behaviour is {name!r}: give `counts`, a policy's name or a run.")
    policy, rows, known = source.policy(name), source.spaces.observations.rows(), source.known_masks
    # In pieces, since a network's input is one-hot.
    pieces = np.array_split(rows, 1 + len(rows) // 2048)
    masks = known if known is not None and known.table is not None else lambda _: None
    return np.concatenate([policy.probabilities(piece, masks(piece)) for piece in pieces])


class SPIBB(Learner[SPIBBSettings, DatasetSource]):
    """Value iteration among the policies that copy the baseline on rarely logged pairs."""

    settings_class = SPIBBSettings
    remembers = ("q", "values", "probabilities")

    def __init__(self, settings: SPIBBSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        # A baseline that is given knows what to do beyond the log.
        estimated = settings.behaviour in (None, "counts")
        self.model = model = CountModel(source, settings.extrapolate or not estimated)
        if estimated:
            stated = source.data.transitions.propensities if settings.behaviour is None else None
            baseline = logged_baseline(model, stated)
            self.everywhere = model.table(baseline, model.action_shares).values
        else:
            self.everywhere = named_baseline(source, settings.behaviour)
        beyond = model.forced.any(axis=1, keepdims=True)
        self.baseline = np.where(beyond, model.forced, self.everywhere[model.states])
        self.probabilities = self.baseline
        self.trusted = (model.sizes >= settings.min_count) & ~beyond
        self.q = np.full(model.shape, model.range.floor)
        self.values = self.q[:, 0].copy()
        if not (self.trusted.sum(axis=1) > 1).any():
            source.notes.append(
                f"No state has two actions that were each logged {settings.min_count} times "
                "(min_count), so the policy is the baseline."
            )

    def step(self) -> Metrics:
        """Several sweeps."""
        model, q, lowest = self.model, np.empty(0), 0.0
        trusted, copied = self.trusted[model.listed], (self.baseline * ~self.trusted)[model.listed]
        free, unknown = ((self.baseline * at).sum(axis=1) for at in (self.trusted, ~model.listed))

        def sweep(values: Array) -> Array:
            """Σ π q for the π that `improve` gives."""
            nonlocal q, lowest
            q, lowest = model.backup(values), values.min()
            best = model.by_state(np.maximum, np.where(trusted, q, q.min()))
            return np.asarray(model.by_state(np.add, copied * q) + free * best + unknown * lowest)

        self.values, residual = model.iterate(sweep, self.values, self.settings.accelerate)
        self.q, self.converged = model.spread(q, lowest), model.settled(residual)
        self.probabilities = improve(self.q, self.baseline, self.trusted)
        moved = abs(self.probabilities - self.baseline).sum(axis=1) / 2
        distance = np.average(moved, weights=model.counts.sum(axis=1))
        return {"residual": residual, "distance_from_baseline": float(distance)}

    @property
    def policy(self) -> Policy:
        """Stochastic, since the guarantee rests on the baseline's own randomness."""
        weights = self.model.table(self.probabilities, self.everywhere)
        return ProbabilityPolicy(self.source.spaces, self.model.edges.around(weights, True))

    @property
    def critic(self) -> Critic:
        """The policy's values in the log's model."""
        return QCritic(self.model.table(self.q, self.values.min()), self.policy)
