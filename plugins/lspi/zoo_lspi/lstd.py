"""Least-squares temporal differences (Bradtke and Barto 1996; Boyan 2002), for V or Q."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from zoo_approx import (
    Design,
    Features,
    PairFeatures,
    batch_ratios,
    check_solvable,
    chunk_slices,
    compress,
    require_support,
    step_weights,
)
from zoo_core import (
    Critic,
    InputError,
    Learner,
    ModelSource,
    Policy,
    Range,
    Stateful,
    Transitions,
    exact,
    setting,
)
from zoo_core.arrays import Array, Rng, Tree
from zoo_core.critic import QCritic, VCritic
from zoo_core.experience import EpsilonMixture, SampleSource
from zoo_core.learner import Metrics
from zoo_lspi.design import scale_rows
from zoo_lspi.settings import ALL_BURN_IN, UNSTABLE, LeastSquaresSettings, has_many_samples

TRACE_STEPS = 100
"""About how far back a trace reaches, which is how much sparse features fill in."""


class LSTDSettings(LeastSquaresSettings):
    """What is predicted, and from whose actions."""

    policy: Any = setting("uniform", "The policy to predict: uniform, one the MDP names, or a run")
    behaviour: Any | None = setting(
        None, "The policy that acts; by default the same one, or a log's own propensities"
    )
    values: Literal["auto", "v", "q"] = setting(
        "auto", "State or action values; auto is v, but q for a log that lacks propensities"
    )
    trace_decay: float = setting(
        0.0, "λ: 0 is the TD fixed point, 1 regression on returns", ge=0, le=1, search=Range(0, 1)
    )
    epsilon: float | None = setting(
        None,
        "The behaviour's probability of a random action; by default 0, or 0.2 for Q",
        ge=0,
        le=1,
    )
    samples: int = setting(10_000, "Transitions drawn in an iteration", ge=1)


class LSTD(Learner[LSTDSettings, SampleSource | ModelSource]):
    """Sums A = Σ z (φ - γ φ')ᵀ and b = Σ z r over all samples, and solves A w = b."""

    settings_class = LSTDSettings
    remembers = ("features", "sums", "weights")
    divergence_margin, divergence_advice = np.inf, UNSTABLE

    def __init__(
        self, settings: LSTDSettings, source: SampleSource | ModelSource, rng: Rng
    ) -> None:
        super().__init__(settings, source, rng)
        log, self.target = source.log, source.policy(settings.policy)
        named = None if settings.behaviour is None else source.policy(settings.behaviour)
        self.logged = log is not None and named is None
        """Whether the log's propensities stand for the behaviour."""
        unknown = log is not None and log.propensities is None and named is None
        of_pairs = settings.values == "q" or (unknown and settings.values == "auto")
        usual = 0.2 if of_pairs and named is None else 0.0
        epsilon = usual if settings.epsilon is None else settings.epsilon
        self.behaviour = EpsilonMixture(named or self.target, epsilon)
        chosen, spaces, rich = settings.features, source.spaces, has_many_samples(source)
        self.features: Features | PairFeatures
        if of_pairs:
            self.features = chosen.build_pairs(spaces, rng, rich=rich)
            self.basis = self.features.features
        else:
            self.features = self.basis = chosen.build(spaces.observations, rng, rich=rich)
        check_solvable(self.basis, self.features.size // self.basis.size, settings.ridge == 0)
        self.sums = Sums(self.features.size, self.basis.is_sparse)
        self.weights = np.zeros(self.features.size)
        # The ratios of V undo confounding already.
        self.step_weights = step_weights(source) if of_pairs and self.logged else None
        self.add: Callable[[Any], tuple[Array, Array | None]]
        self.add = self._add_expectation if source.access == "model" else self._add_samples
        settings.open(source, settings.samples)
        require_support(self.target, self.behaviour, *source.current_states())
        if log is not None:
            self._ratios(log[: settings.samples])

    def step(self) -> Metrics:
        """Add to the sums, and solve."""
        (rows, masks), sums, before = self.add(self.source), self.sums, self.weights
        if len(rows) == 0:
            self.remark = ALL_BURN_IN
            return {}
        self.weights = self.settings.solve(sums.matrix, sums.vector, sums.squares, self.basis)
        self.converged = self.source.fixed
        change = float(np.linalg.norm(self.weights - before))
        return {"weight_change": change, "v_mean": self.critic.v(rows, masks).mean()}

    def _add_samples(self, source: SampleSource) -> tuple[Array, Array | None]:
        """For V, z = ρ (φ + γ λ z₋). For Q, z = φ + γ λ ρ z₋. Gives some states, to report on."""
        batch = self.settings.draw(source, self.behaviour, self.settings.samples, self.rng)
        if not self.sums.squares.any():
            self.features = self.features.fitted(batch.observations)
        features, discount, decay = self.features, source.discount, self.settings.trace_decay
        carries = discount * decay * ~np.roll(batch.ended, 1)
        copies = features.n_actions if isinstance(features, PairFeatures) else 1
        reach = TRACE_STEPS if decay and self.basis.is_sparse else 1
        trace = None
        for at in chunk_slices(len(batch), self.basis.numbers * copies * reach):
            piece = batch[at]
            ratios, going = self._ratios(piece), discount * ~piece.terminated
            if isinstance(features, PairFeatures):
                inputs = here = features.matrix(piece.observations, piece.actions)
                if self.step_weights is not None:
                    inputs = scale_rows(here, self.step_weights[at])
                policy = self.target.probabilities(piece.next_observations, piece.next_masks)
                after = expected_features(features, piece.next_observations, policy)
            else:
                here = features.matrix(piece.observations)
                inputs, after = scale_rows(here, ratios), features.matrix(piece.next_observations)
            eligibility = traces(inputs, carries[at] * ratios, trace)
            differences = here - scale_rows(after, going)
            self.sums.add(eligibility, differences, piece.rewards, (here * here).sum(axis=0))
            trace = eligibility[-1:]
        some = batch[:: 1 + len(batch) // 1000]
        return some.observations, some.masks

    def _ratios(self, batch: Transitions) -> Array:
        """ρ = π(a | s) / μ(a | s). With μ unknown it is π(a | s), which is as right for Q."""
        if batch.propensities is None and isinstance(self.features, PairFeatures):
            batch = replace(batch, propensities=np.ones(len(batch)))
        return batch_ratios(batch, self.target, None if self.logged else self.behaviour)

    def _add_expectation(self, source: ModelSource) -> tuple[Array, Array | None]:
        """What the sums tend to: A = Zᵀ(Φ - γ PΦ) and b = Zᵀr, with Z = (I - γ λ Pᵀ)⁻¹ DΦ.

        P is the target's chain. D holds the behaviour's stationary distribution, with a restart
        after each termination.
        """
        model, rows = source.model, source.spaces.observations.rows()
        require_support(self.target, self.behaviour, rows, model.masks)
        target, behaviour = (
            p.probabilities(rows, model.masks) for p in (self.target, self.behaviour)
        )
        self.features = features = self.features.fitted(rows)
        visits = exact.occupancy(model, behaviour, 1.0)
        if isinstance(features, PairFeatures):
            pairs = np.arange(target.size)
            states, actions = np.divmod(pairs, model.n_actions)
            here = features.matrix(rows[states], actions)
            moves = model.transitions @ sparse.csr_array((target.ravel(), (states, pairs)))
            rewards, visits = model.rewards.ravel(), (visits[:, None] * behaviour).ravel()
        else:
            here, (moves, rewards) = features.matrix(rows), exact.chain(model, target)
        eligibility = weighted = scale_rows(here, visits / visits.sum())
        if decay := min(source.discount * self.settings.trace_decay, exact.ALMOST_ONE):
            system = (sparse.eye_array(len(visits)) - decay * moves.T).tocsc()
            columns = weighted.tocsc() if self.basis.is_sparse else weighted
            eligibility = sparse.linalg.spsolve(system, columns).reshape(here.shape)
        differences = here - source.discount * (moves @ here)
        self.sums.add(eligibility, differences, rewards, (weighted * here).sum(axis=0))
        return rows, model.masks

    @property
    def policy(self) -> Policy:
        """The one that is predicted."""
        return self.target

    @property
    def critic(self) -> Critic:
        """V, or Q with V as its mean under the policy."""
        if isinstance(self.features, PairFeatures):
            return QCritic(self.features.linear(self.weights), self.policy)
        return VCritic(self.features.linear(self.weights[:, None]))

    def start_from(self, policy: Policy) -> None:
        """A direct solve has no starting point."""
        raise InputError(
            "lstd solves directly, so it cannot start from anything. To predict the values of a "
            "run's policy, give it as --set policy=RUN."
        )


def expected_features(pairs: PairFeatures, rows: Array, probabilities: Array) -> Design:
    """Σ_a π(a | s) φ(s, a)."""
    indices, values = pairs.sparse(rows)
    values = values * probabilities[:, :, None]
    mean = compress(indices.reshape(len(rows), -1), values.reshape(len(rows), -1), pairs.size)
    return mean if pairs.features.is_sparse else mean.toarray()


class Sums(Stateful):
    """A = Σ z dᵀ and b = Σ z r, with each feature's sum of squares to scale the ridge."""

    remembers = ("vector", "squares")

    def __init__(self, size: int, is_sparse: bool) -> None:
        self.is_sparse = is_sparse
        self.matrix: Design = (
            sparse.csr_array((size, size)) if is_sparse else np.zeros((size, size))
        )
        self.vector, self.squares = np.zeros(size), np.zeros(size)

    def add(self, eligibility: Design, differences: Design, rewards: Array, squares: Array) -> None:
        """Add a row of z, d and r for each sample."""
        self.matrix = self.matrix + eligibility.T @ differences
        self.vector += eligibility.T @ rewards
        self.squares += squares

    def state(self) -> dict[str, Tree]:
        """A sparse matrix is its three arrays."""
        matrix = self.matrix.copy()
        parts = [matrix.data, matrix.indices, matrix.indptr] if self.is_sparse else matrix
        return super().state() | {"matrix": parts}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """The inverse of `state`."""
        super().restore(state)
        parts, shape = copy.deepcopy(state["matrix"]), self.matrix.shape
        self.matrix = sparse.csr_array(tuple(parts), shape) if self.is_sparse else parts


def traces(inputs: Design, carries: Array, before: Design | None = None) -> Design:
    """z_t = inputs_t + carries_t z_(t-1), where `before` is the z that precedes the first.

    With the carries below the diagonal of M, this is (I - M)⁻¹ = (I + M)(I + M²)(I + M⁴)...,
    which takes a few products in place of a loop over steps.
    """
    if not carries.any():
        return inputs
    before = inputs[:1] * 0 if before is None else before
    pair = [before, inputs]
    sums = sparse.vstack(pair, "csr") if sparse.issparse(inputs) else np.vstack(pair)
    shift = 1
    while carries.any():
        sums = sums + sparse.diags_array(carries, offsets=-shift, format="csr") @ sums
        carries = carries[shift:] * carries[:-shift]
        carries[carries < 1e-12] = 0
        shift *= 2
    return sums[1:]
