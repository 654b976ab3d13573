"""Least-squares temporal differences (Bradtke and Barto 1996; Boyan 2002), for V or Q."""

from typing import Any, Literal, TypeAlias

import numpy as np

from zoo_approx import Design, Features, PairFeatures, check_solvable, chunk_slices, compress
from zoo_core import (
    Critic,
    DatasetSource,
    GenerativeSource,
    InputError,
    Learner,
    ModelSource,
    OnlineSource,
    Policy,
    Range,
    Transitions,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic, VCritic
from zoo_core.learner import Metrics
from zoo_lspi import remarks
from zoo_lspi.importance import Importance
from zoo_lspi.limit import add_limit
from zoo_lspi.sampling import follow, generate
from zoo_lspi.settings import LeastSquaresSettings, has_plenty
from zoo_lspi.sums import Sums, scale_rows, traces

Source: TypeAlias = OnlineSource | GenerativeSource | ModelSource | DatasetSource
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
        None, "The behaviour's chance of a random action; by default 0, or 0.2 for Q", ge=0, le=1
    )
    samples: int = setting(10_000, "Transitions drawn in an iteration", ge=1)


def expected_features(pairs: PairFeatures, rows: Array, chances: Array) -> Design:
    """Σ_a chance(a) φ(s, a)."""
    indices, values = pairs.sparse(rows)
    values = values * chances[:, :, None]
    mean = compress(indices.reshape(len(rows), -1), values.reshape(len(rows), -1), pairs.size)
    return mean if pairs.features.is_sparse else mean.toarray()


class LSTD(Learner[LSTDSettings, Source]):
    """Sums A = Σ z (φ - discount φ')ᵀ and b = Σ z r over all samples, and solves A w = b."""

    settings_class = LSTDSettings
    remembers = ("features", "sums", "weights")
    divergence_margin, divergence_advice = np.inf, remarks.UNSTABLE

    def __init__(self, settings: LSTDSettings, source: Source, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        log = source.data.transitions if isinstance(source, DatasetSource) else None
        target = source.policy(settings.policy)
        named = None if settings.behaviour is None else source.policy(settings.behaviour)
        unknown = log is not None and log.propensities is None and named is None
        if unknown and settings.values == "v":
            raise InputError(
                "V from a log needs the chance of each logged action. Name its column with "
                "--propensity, or the policy that acted with --set behaviour=RUN, or use values=q."
            )
        of_pairs = unknown or settings.values == "q"
        usual = 0.2 if of_pairs and named is None else 0.0
        epsilon = usual if settings.epsilon is None else settings.epsilon
        self.importance = Importance(target, named or (target if log is None else None), epsilon)
        chosen, spaces, rich = settings.features, source.spaces, has_plenty(source)
        self.features: Features | PairFeatures
        if of_pairs:
            self.features = chosen.build_pairs(spaces, rng, rich=rich)
            self.basis = self.features.features
        else:
            self.features = self.basis = chosen.build(spaces.observations, rng, rich=rich)
        check_solvable(self.basis, self.features.size // self.basis.size)
        self.sums = Sums(self.features.size, self.basis.is_sparse)
        self.weights = np.zeros(self.features.size)
        settings.prepare(source, settings.samples)
        if isinstance(source, OnlineSource):
            self.importance.covering(source.observations, source.masks)
        elif log is not None:
            self.importance.ratios(log[: settings.samples])

    def step(self) -> Metrics:
        """Add what there is to the sums, and solve."""
        source, settings, before = self.source, self.settings, self.weights
        if isinstance(source, ModelSource):
            rows, masks = source.spaces.observations.rows(), source.model.masks
            self.features = self.features.fitted(rows)
            tables = self.importance.covering(rows, masks)
            add_limit(self.sums, source, self.features, *tables, settings.trace_decay)
        else:
            batch = self._draw(source)
            if len(batch) == 0:
                self.remark = remarks.BURNT
                return {}
            self._add(batch)
            some = batch[:: 1 + len(batch) // 1000]
            rows, masks = some.observations, some.masks
        self.weights = self.sums.solve(settings.ridge_for(self.basis), self.basis)
        self.converged = isinstance(source, ModelSource | DatasetSource)
        values = self.critic.v(rows, masks)
        change = float(np.linalg.norm(self.weights - before))
        return {"weight_change": change, "v_mean": values.mean()}

    def _draw(self, source: OnlineSource | GenerativeSource | DatasetSource) -> Transitions:
        settings, chances = self.settings, self.importance.chances
        if isinstance(source, DatasetSource):
            return source.data.transitions
        if isinstance(source, GenerativeSource):
            return generate(source, chances, settings.samples, self.rng)
        return follow(source, chances, settings.samples, settings.burn_in, self.rng)

    def _add(self, batch: Transitions) -> None:
        """For V, z = ρ (φ + discount λ z₋). For Q, z = φ + discount λ ρ z₋."""
        if not self.sums.squares.any():
            self.features = self.features.fitted(batch.observations)
        features, discount, decay = self.features, self.source.discount, self.settings.trace_decay
        carries = discount * decay * ~np.roll(batch.ended, 1)
        copies = features.n_actions if isinstance(features, PairFeatures) else 1
        reach = TRACE_STEPS if decay and self.basis.is_sparse else 1
        trace = None
        for at in chunk_slices(len(batch), self.basis.numbers * copies * reach):
            piece = batch[at]
            ratios, going = self.importance.ratios(piece), discount * ~piece.terminated
            if isinstance(features, PairFeatures):
                inputs = here = features.matrix(piece.observations, piece.actions)
                chances = self.policy.probabilities(piece.next_observations, piece.next_masks)
                after = expected_features(features, piece.next_observations, chances)
            else:
                here = features.matrix(piece.observations)
                inputs, after = scale_rows(here, ratios), features.matrix(piece.next_observations)
            eligibility = traces(inputs, carries[at] * ratios, trace)
            differences = here - scale_rows(after, going)
            self.sums.add(eligibility, differences, piece.rewards, (here * here).sum(axis=0))
            trace = eligibility[-1:]

    @property
    def policy(self) -> Policy:
        """The one that is predicted."""
        return self.importance.target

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
