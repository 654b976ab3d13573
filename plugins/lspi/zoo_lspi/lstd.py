"""Least-squares temporal differences (Bradtke and Barto 1996; Boyan 2002), for V or Q."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from zoo_approx import Features, FeatureSettings, PairFeatures, features_setting
from zoo_approx.features import Design, chunk_slices, compress
from zoo_approx.systems import check_solvable
from zoo_core import (
    DatasetSource,
    GenerativeSource,
    InputError,
    Learner,
    ModelSource,
    OnlineSource,
    Policy,
    Range,
    exact,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.critic import Critic, QCritic, VCritic
from zoo_core.learner import Metrics
from zoo_core.transitions import Transitions
from zoo_lspi.sampling import SamplingSettings, exploring, follow, generate, require_room
from zoo_lspi.sums import Sums, traces

Source = OnlineSource | GenerativeSource | ModelSource | DatasetSource
TRACE_STEPS = 100
"""About how many steps a trace reaches back, for sizing pieces of sparse ones."""


class LSTDSettings(SamplingSettings):
    """What is predicted, and from whose actions."""

    policy: Any = setting(
        "uniform", "The policy that is predicted: uniform, the MDP's own or a run"
    )
    behaviour: Any = setting(None, "The policy that acts, or that made the log; by default policy")
    values: Literal["auto", "v", "q"] = setting(
        "auto", "State or action values; auto is v, but q for a log that lacks propensities"
    )
    features: FeatureSettings = features_setting()
    trace_decay: float = setting(
        0.0, "λ: 0 is the TD fixed point, 1 regression on returns", ge=0, le=1, search=Range(0, 1)
    )
    epsilon: float | None = setting(
        None, "The behaviour's chance of a random action; by default 0 for V, 0.2 for Q", ge=0, le=1
    )
    samples: int = setting(10_000, "Transitions drawn in an iteration", ge=1)


class LSTD(Learner[LSTDSettings, Source]):
    """Sums A = Σ z (φ - discount φ')ᵀ and b = Σ z r over all samples, and solves A w = b."""

    settings_class = LSTDSettings
    remembers = ("features", "sums", "weights")

    def __init__(self, settings: LSTDSettings, source: Source, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.target = source.policy(settings.policy)
        self.named = None if settings.behaviour is None else source.policy(settings.behaviour)
        logged = source.data.transitions if isinstance(source, DatasetSource) else None
        self.unknown = logged is not None and logged.propensities is None and self.named is None
        """Whether the chances of the logged actions are unknown."""
        if self.unknown and settings.values == "v":
            raise InputError(
                "V from a log needs the chance of each logged action. Give a --propensity column, "
                "name the policy that made the log with behaviour=RUN, or use values=q."
            )
        of_pairs = self.unknown or settings.values == "q"
        usual = 0.2 if of_pairs and self.named is None else 0.0
        self.epsilon = usual if settings.epsilon is None else settings.epsilon
        self.features: Features | PairFeatures
        if of_pairs:
            self.features = settings.features.build_pairs(source.spaces, rng)
            self.basis = self.features.features
        else:
            self.features = self.basis = settings.features.build(source.spaces.observations, rng)
        check_solvable(self.basis, self.features.size // self.basis.size)
        self.sums = Sums(self.features.size, self.basis.is_sparse)
        self.weights = np.zeros(self.features.size)
        if isinstance(source, OnlineSource | GenerativeSource):
            require_room(source, settings.samples)
        if isinstance(source, OnlineSource):
            settings.open(source, settings.samples)

    def step(self) -> Metrics:
        """Add what there is to the sums, and solve."""
        source, settings = self.source, self.settings
        if isinstance(source, ModelSource):
            self._add_model(source)
        elif isinstance(source, DatasetSource):
            self._add(source.data.transitions)
        elif isinstance(source, GenerativeSource):
            self._add(generate(source, self._behaviour, settings.samples, self.rng))
        else:
            self._add(follow(source, self._behaviour, settings.samples, settings.burn_in, self.rng))
        self.converged = isinstance(source, ModelSource | DatasetSource)
        self.remark = None if self.sums.squares.any() else "No sample was left to learn from."
        before, self.weights = self.weights, self.sums.solve(settings.ridge, self.basis)
        return {"weight_change": float(np.linalg.norm(self.weights - before))}

    def _behaviour(self, rows: Array, masks: Array | None) -> Array:
        return exploring(self.named or self.target, self.epsilon)(rows, masks)

    def _add(self, batch: Transitions) -> None:
        """For V, z = ρ (φ + discount λ z₋). For Q, z = φ + discount λ ρ z₋."""
        if not self.sums.squares.any():
            self.features = self.features.fitted(batch.observations)
        features, discount, decay = self.features, self.source.discount, self.settings.trace_decay
        carries = discount * decay * ~np.roll(batch.ended, 1)
        copies = self.source.spaces.actions.n_actions if isinstance(features, PairFeatures) else 1
        reach = TRACE_STEPS if decay and self.basis.is_sparse else 1
        trace = None
        for at in chunk_slices(len(batch), self.basis.numbers * copies * reach):
            piece = batch[at]
            ratios, going = self._ratios(piece), discount * ~piece.terminated[:, None]
            if isinstance(features, PairFeatures):
                inputs = here = features.matrix(piece.observations, piece.actions)
                chances = self.target.probabilities(piece.next_observations, piece.next_masks)
                after = self._expected(features, piece.next_observations, chances * going)
            else:
                here = features.matrix(piece.observations)
                inputs, after = (
                    here * ratios[:, None],
                    features.matrix(piece.next_observations) * going,
                )
            eligibility = traces(inputs, carries[at] * ratios, trace)
            self.sums.add(eligibility, here - after, piece.rewards, (here * here).sum(axis=0))
            trace = eligibility[-1:]

    def _ratios(self, batch: Transitions) -> Array:
        """ρ = π(a|s) / μ(a|s). With μ unknown, π(a|s) alone is as right for Q (tree backup)."""
        taken = np.arange(len(batch)), batch.actions
        target = self.target.probabilities(batch.observations, batch.masks)
        if self.unknown:
            return np.asarray(target[taken])
        if self.named is None and batch.propensities is not None:
            return np.asarray(target[taken] / batch.propensities)
        behaviour = self._behaviour(batch.observations, batch.masks)
        _check_covers(behaviour, target)
        if not behaviour[taken].all():
            raise InputError("The log holds actions that behaviour never takes: name another.")
        return np.asarray(target[taken] / behaviour[taken])

    def _expected(self, pairs: PairFeatures, rows: Array, chances: Array) -> Design:
        """Σ_a chance(a) φ(s, a)."""
        indices, values = pairs.sparse(rows)
        values = values * chances[:, :, None]
        mean = compress(indices.reshape(len(rows), -1), values.reshape(len(rows), -1), pairs.size)
        return mean if self.basis.is_sparse else mean.toarray()

    def _add_model(self, source: ModelSource) -> None:
        """The limit of the sums: Z = (I - discount λ Pᵀ)⁻¹ D Φ, with the behaviour's law in D."""
        model, discount, rows = source.model, source.discount, source.spaces.observations.rows()
        features = self.features = self.features.fitted(rows)
        target = self.target.probabilities(rows, model.masks)
        behaviour = self._behaviour(rows, model.masks)
        law = exact.occupancy(model, behaviour, 1.0)
        _check_covers(behaviour[law > 0], target[law > 0])
        if isinstance(features, PairFeatures):
            states, actions = np.divmod(np.arange(target.size), model.n_actions)
            here = features.matrix(rows[states], actions)
            choose = sparse.csr_array((target.ravel(), (states, np.arange(target.size))))
            moves, rewards = model.transitions @ choose, model.rewards.ravel()
            law = (law[:, None] * behaviour).ravel()
        else:
            here, (moves, rewards) = features.matrix(rows), exact.chain(model, target)
        eligibility = weighted = here * (law / law.sum())[:, None]
        if decay := min(discount * self.settings.trace_decay, exact.ALMOST_ONE):
            system = (sparse.eye_array(len(law)) - decay * moves.T).tocsc()
            columns = weighted.tocsc() if self.basis.is_sparse else weighted
            eligibility = sparse.linalg.spsolve(system, columns).reshape(here.shape)
        differences = here - discount * (moves @ here)
        self.sums.add(eligibility, differences, rewards, (weighted * here).sum(axis=0))

    @property
    def policy(self) -> Policy:
        """The one that is predicted."""
        return self.target

    @property
    def critic(self) -> Critic:
        """V, or Q with V as its mean under the policy."""
        if isinstance(self.features, PairFeatures):
            return QCritic(self.features.linear(self.weights), self.target)
        return VCritic(self.features.linear(self.weights[:, None]))


def _check_covers(behaviour: Array, target: Array) -> None:
    if (target[behaviour == 0] > 0).any():
        raise InputError(
            "behaviour never takes an action that policy takes, so no sample shows what it is "
            "worth. Give an epsilon above 0."
        )
