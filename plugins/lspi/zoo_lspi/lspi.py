"""Least-squares policy iteration (Lagoudakis and Parr 2003; Thiery and Scherrer 2010)."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_approx import (
    GreedyLearner,
    Joint,
    Linear,
    PairFeatures,
    PlacedGaussians,
    Separate,
    Tabular,
    add_round,
    balancing_weights,
    check_solvable,
    cycle_period,
    exploring_policy,
    following,
    kept_steps,
    mean_of,
    policy_fingerprint,
    step_weights,
    value_range,
)
from zoo_core import Critic, InputError, ModelSource, Range, Transitions, setting
from zoo_core.arrays import Array, Rng, masked, require_memory, small_reward
from zoo_core.errors import BudgetSpent
from zoo_core.exact import ALMOST_ONE
from zoo_core.experience import SampleSource
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.storage import added, renamed
from zoo_lspi.design import SampleFeatures
from zoo_lspi.krylov import MANY_ACTIONS
from zoo_lspi.on_model import ModelIteration
from zoo_lspi.settings import ALL_BURN_IN, UNSTABLE, LeastSquaresSettings, has_many_samples

ROUND_SAMPLES, UNBUDGETED_SAMPLES = 2500, 50_000
PLACED_ROUNDS, AVERAGED_ROUNDS = 10, 4
"""On placed Gaussians, each round's fit errs in other places, so the result averages the last."""
ONLINE_ITERATIONS = 60
"""An online run with few rounds goes on with its last, up to this many iterations in all."""


class LSPISettings(LeastSquaresSettings):
    """How samples are drawn where there is no log, and where the method departs from the paper."""

    values: Literal["q", "v"] = setting(
        "q", "Fit action values; or on a model state values, and improve through the model"
    )
    samples: int | None = setting(
        None,
        "Transitions in a round: by default a generative model's whole budget, and online 2,500, "
        "or for placed-rbf a tenth of a larger budget",
        ge=1,
    )
    episodes: int | None = setting(None, "Online, end a round after this many episodes", ge=1)
    rounds: int | None = setting(None, "Online, stop drawing after this many rounds", ge=1)
    memory: int = setting(
        100_000, "Online, earlier transitions kept; 0 learns from fresh ones alone", ge=0
    )
    epsilon: float | None = setting(
        None,
        "The probability of a random action. Online it is by default 0.5, or 0.2 for placed-rbf; "
        "on a model 0.2, or 0 for V",
        ge=0,
        le=1,
        search=Range(0.05, 0.8),
    )
    inertia: float | None = setting(
        None,
        "The share of each next value taken from the last Q; by default 0.2, or 0 for a table",
        ge=0,
        le=1,
        search=Range(0.0, 0.6),
    )
    solves: int | None = setting(
        None,
        "Online, the most iterations between two rounds; by default 4, or 10 for placed-rbf",
        ge=1,
    )
    avoid_untried: bool = setting(True, "Unless online, never choose an action that has no sample")


def _flatten(state: dict[str, Any]) -> dict[str, Any]:
    history = list(zip(state["history"]["hashes"], state["history"]["levels"], strict=True))
    return state | renamed(count="rounds")(state["rounds"]) | {"history": history}


class LSPI(GreedyLearner[LSPISettings, SampleSource | ModelSource]):
    """Each iteration solves for Q of the current policy on all samples, and acts greedily.

    A log and a generative model give one round of samples, and an environment many. A model
    gives what endless samples would.
    """

    settings_class = LSPISettings
    remembers = (
        *("pairs", "actions", "values", "history"),
        *("drawn", "rounds", "draw_due", "first_returns", "last_returns", "earlier", "on_model"),
    )
    migrations: ClassVar = {
        "flat": _flatten,
        "actions": renamed(choices="actions"),
        "earlier": added(earlier=[]),
        "on-model": added(on_model=None),
    }
    divergence_margin, divergence_advice = np.inf, UNSTABLE

    def __init__(
        self, settings: LSPISettings, source: SampleSource | ModelSource, rng: Rng
    ) -> None:
        super().__init__(settings, source, rng)
        self.on_model: ModelIteration | None = None
        if isinstance(source, ModelSource):
            shared = {n: getattr(settings, n) for n in ("features", "ridge", "values", "epsilon")}
            self.on_model = ModelIteration(source, rng, **shared)
        elif settings.values == "v":
            raise InputError("values=v needs a model for its greedy step: add --access model.")
        online, rich = source.interactive, has_many_samples(source)
        self.pairs = settings.features.for_source(source).build_pairs(source.spaces, rng, rich=rich)
        basis = self.pairs.features
        copies = self.pairs.size // basis.size
        if copies >= MANY_ACTIONS and settings.ridge != 0:  # Each is factorised alone.
            require_memory(48 * copies * basis.active**2, f"ΦᵀΦ for {copies:,} actions")
            copies = 1
        check_solvable(basis, copies, dense=settings.ridge == 0)
        usual = 0.0 if isinstance(basis, Tabular) else 0.2
        self.inertia = usual if settings.inertia is None else settings.inertia
        # Centres go where the samples are, so those must be near where the policy goes. They move
        # in each round, so rounds are few, and Q has longer to settle on them.
        placed = isinstance(basis, PlacedGaussians)
        self.epsilon = (0.2 if placed else 0.5) if settings.epsilon is None else settings.epsilon
        self.solves = settings.solves or (10 if placed else 4)
        steps = max(ROUND_SAMPLES, placed * (source.budget.steps or 0) // PLACED_ROUNDS)
        self.last_round = settings.rounds if online else 1
        self.episodes = settings.episodes if online else None
        size = steps if online and not self.episodes else source.budget.steps
        self.round_size = settings.samples or size or UNBUDGETED_SAMPLES
        settings.open(source, self.round_size, online * settings.memory)
        self.actions: Array = np.empty(0, np.int64)
        """π(s') for each sample: the policy to evaluate."""
        self.values: Array = np.empty(0)
        """Q(s', π(s')) by the last Q, and 0 after a termination."""
        self.history: list[tuple[str, float]] = []
        self.drawn: Transitions | None = None
        self.step_weights = step_weights(source)
        self.phi: SampleFeatures | None = None
        self.earlier: list[Function] = []
        """The last Q of some earlier rounds, on placed Gaussians."""
        self.rounds, self.draw_due = 0, True
        self.first_returns = self.last_returns = np.empty(0)

    def step(self) -> Metrics:
        """Draw samples if it is time to; evaluate; improve."""
        if self.on_model:
            self.q, change, period = self.on_model.improve(self.policy)
            self.converged = bool(period)
            self.remark = unsettled(change, period, "states") if change and period != 1 else None
            return {"policy_change": change}
        if self.draw_due and not self._begin_round():
            self.remark = ALL_BURN_IN
            return {}
        if self.phi is None:
            weights = self.step_weights
            if self.source.interactive:
                weights = balancing_weights(self.samples, self.pairs.features)
            self.phi = SampleFeatures(self.pairs, self.samples, weights)
        change = self._improve(self.phi, self._evaluate(self.phi))
        self._decide(change)
        return {"policy_change": change, "q_mean": self.values.mean()}

    def _evaluate(self, phi: SampleFeatures) -> Array:
        """LSTDQ: solve A w = b. A share κ of each next value is the last Q's; the paper's κ is 0.

        A = Φᵀ(Φ - (1 - κ) γ Φ')        b = Φᵀ(r + κ γ Q_old(s', π(s')))
        """
        kappa, gamma = self.inertia, min(self.source.discount, ALMOST_ONE)
        limits = value_range(self.samples, gamma, self.source.horizon) if kappa else (0, 0)
        times_next, times_old = phi.times_next(self.actions, self.values.clip(*limits))
        a = phi.gram - (1 - kappa) * gamma * times_next
        b = phi.times_rewards + kappa * gamma * times_old
        blocks = phi.gram if phi.many_blocks else None
        return self.settings.solve(a, b, phi.gram.diagonal(), self.pairs.features, blocks)

    def _improve(self, phi: SampleFeatures, weights: Array) -> float:
        """π(s') ← argmax φ(s', a)·w. Gives the share of the samples whose action changed."""
        samples, before, bias = self.samples, self.actions.copy(), np.zeros(self.pairs.n_actions)
        if self.settings.avoid_untried and not self.source.interactive:
            weights, bias = lower_untried(self.pairs, weights, phi.gram.diagonal() > 0)
        q = self.pairs.linear(weights)
        self.q = Linear(q.features, q.weights, bias) if isinstance(q, Linear) else q
        masks, unit = samples.next_masks, small_reward(samples.rewards)
        for at, values in phi.next_values(weights):
            allowed = masked(values + bias, None if masks is None else masks[at])
            self.actions[at], self.values[at] = greedy(allowed, before[at], unit)
        self.actions[samples.terminated], self.values[samples.terminated] = 0, 0.0
        return float(np.mean(self.actions != before))

    def _begin_round(self) -> bool:
        """Draw, and carry the policy over to the new samples. False if the burn-in left none."""
        if self.rounds == self.last_round:
            raise BudgetSpent
        if not (self.source.fixed or self._draw()):
            return False
        samples, critic = self.samples, self.critic or self.policy.critic
        after, masks, going = samples.next_observations, samples.next_masks, ~samples.terminated
        self.actions = self.policy.act(after, masks, self.rng).astype(np.int64) * going
        self.values = np.zeros(len(samples)) if critic is None else critic.v(after, masks) * going
        if self.q and isinstance(self.pairs.features, PlacedGaussians):
            self.earlier = [*self.earlier, self.q][1 - AVERAGED_ROUNDS :]
        self.pairs = replace(self.pairs, features=following(self.pairs.features, self.q))
        self.pairs = self.pairs.fitted(samples.observations)
        self.rounds, self.history, self.phi = self.rounds + 1, [], None
        self._record_policy()
        return True

    def _draw(self) -> bool:
        source, settings, old = self.source, self.settings, self.drawn
        behaviour = exploring_policy(self.policy, self.epsilon if source.interactive else 1.0, old)
        new = settings.draw(source, behaviour, self.round_size, self.rng, self.episodes)
        if len(new):
            self.last_returns = np.array(source.finished_returns)
            if old is None:
                self.first_returns = self.last_returns
            kept = kept_steps(old, settings.memory)
            self.drawn = add_round(kept, new, behaviour) if source.interactive else new
        return len(new) > 0

    def _record_policy(self) -> int | None:
        """The period of a cycle. With inertia, the size of the values has to repeat as well."""
        size = float(abs(self.values).mean()) * (self.inertia > 0)
        self.history.append((policy_fingerprint(self.actions.astype("u2")), size))
        alike = [(name, math.isclose(other, size, rel_tol=1e-4)) for name, other in self.history]
        return cycle_period(alike)

    def _decide(self, change: float) -> None:
        """Whether to stop or to draw again, and what to tell the user."""
        source, period, final = self.source, self._record_policy(), self.rounds == self.last_round
        go_on = (final or source.exhausted) and source.iterations + 1 < ONLINE_ITERATIONS
        enough = source.interactive and len(self.history) > self.solves and not go_on
        self.converged, self.draw_due = final and bool(period), bool(period) or enough
        self.remark = got_worse(self.first_returns, self.last_returns) or (
            unsettled(change, period) if change and (period or final) else None
        )

    @property
    def acting_q(self) -> Function | None:
        """Once the last round is drawn, no samples can correct its Q, so it is averaged."""
        last = self.source.exhausted or self.rounds == self.last_round
        if self.q and last and self.rounds >= 2 * AVERAGED_ROUNDS - 1 and self.earlier:
            return mean_of([*self.earlier, self.q], self.pairs.n_actions)
        return self.q

    @property
    def critic(self) -> Critic | None:
        """What was last fitted: Q, or V."""
        return self.on_model.critic if self.on_model else super().critic

    @property
    def samples(self) -> Transitions:
        """The log, or what was drawn."""
        samples = self.source.log or self.drawn
        assert samples is not None
        return samples


def greedy(q: Array, actions: Array, unit: float) -> tuple[Array, Array]:
    """argmax and max of Q(s', ·). An action stays unless beaten beyond rounding: no ties cycle."""
    rows, best = np.arange(len(q)), q.argmax(axis=1)
    top, kept = q[rows, best], q[rows, actions]
    beaten = top > kept + 1e-10 * (abs(kept) + unit)
    return np.where(beaten, best, actions), np.where(beaten, top, kept)


def lower_untried(pairs: PairFeatures, weights: Array, tried: Array) -> tuple[Array, Array]:
    """Weights, and a bias for each action, that put what no sample tried below a tried action.

    Its weights are zero for want of data, which would beat every real value in a log of costs.
    """
    features, bias = pairs.features, np.zeros(pairs.n_actions)
    if isinstance(pairs, Joint):
        return weights, bias
    # A cell is a state of a table, a combination of categories, or else the whole space.
    inner = features.features if isinstance(features, Separate) else features
    shape = (pairs.n_actions, -1, 1 if isinstance(features, Tabular) else inner.size)
    blocks, known = weights.reshape(shape), np.asarray(tried.reshape(shape).any(axis=2))
    lower = blocks[known.argmax(axis=0), np.arange(blocks.shape[1])]
    gap = abs(weights).max() or 1.0
    if isinstance(features, Tabular | Separate):
        # Indicators are never negative, and the other bases begin with a positive feature.
        lower[:, : None if inner.is_sparse else 1] -= gap
    else:
        bias[~known[:, 0]] = -gap
    return np.where((known | ~known.any(axis=0))[..., None], blocks, lower).ravel(), bias


def unsettled(change: float, period: int | None, of: str = "samples") -> str:
    """The remark on policy iteration that stops short of a fixed point."""
    share = f"{100 * change:.3g}% of the {of}"
    if period:
        return f"The policies cycle with period {period}; the last two differ on {share}."
    return f"The policy had not settled: the last iteration changed its action on {share}."


def got_worse(first: Array, last: Array) -> str | None:
    """The remark on a last round whose returns are three standard errors below the first's."""
    if min(len(first), len(last)) < 5:
        return None
    error = np.sqrt(first.var(ddof=1) / len(first) + last.var(ddof=1) / len(last))
    if last.mean() >= first.mean() - 3 * error - 1e-9 * abs(first.mean()):
        return None
    return (
        f"Learning made things worse: exploring returned {first.mean():.4g} in the first round and "
        f"{last.mean():.4g} in the last. Try other features, or a neural method such as ppo."
    )
