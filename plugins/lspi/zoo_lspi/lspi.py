"""Least-squares policy iteration (Lagoudakis and Parr 2003; Thiery and Scherrer 2010)."""

import numpy as np

from zoo_approx import FeatureSettings, Joint, Linear, PairFeatures, Tabular, features_setting
from zoo_approx.systems import check_solvable
from zoo_core import DatasetSource, GenerativeSource, Learner, OnlineSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng, masked
from zoo_core.critic import Critic, QCritic
from zoo_core.exact import ALMOST_ONE
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_core.transitions import Transitions
from zoo_lspi.bellman import BellmanSystem
from zoo_lspi.history import History
from zoo_lspi.sampling import SamplingSettings, exploring, follow, generate, require_room

Source = DatasetSource | GenerativeSource | OnlineSource
ROUNDING = 1e-10
DAMPING = 0.2
ROUND_SAMPLES, UNBUDGETED_SAMPLES = 2500, 50_000


class LSPISettings(SamplingSettings):
    """The features, and how samples are drawn where there is no dataset."""

    features: FeatureSettings = features_setting()
    damping: float | None = setting(
        None,
        "The share of each next value taken from the last Q; by default 0.2, or 0 for a table",
        ge=0,
        le=1,
        search=Range(0.0, 0.6),
    )
    samples: int | None = setting(
        None, "Transitions in a round: by default 2,500 online, or a model's whole budget", ge=1
    )
    episodes: int | None = setting(None, "Online, end a round after this many episodes", ge=1)
    rounds: int | None = setting(None, "Online, stop drawing after this many rounds", ge=1)
    solves: int = setting(4, "Online, the most iterations between two rounds", ge=1)
    memory: int = setting(
        100_000, "Online, earlier transitions kept; 0 learns from fresh ones alone", ge=0
    )
    epsilon: float = setting(
        0.5, "Online, the chance of a random action", ge=0, le=1, search=Range(0.05, 0.8)
    )


def improve(values: Array, choices: Array) -> tuple[Array, Array]:
    """argmax and max of Q(s', a). The old choice stays among equals, so ties cannot cycle."""
    best, kept = choices.copy(), values[np.arange(len(values)), choices]
    top = kept + ROUNDING * abs(kept).max()
    for action, column in enumerate(values.T):  # NumPy is slow along a short axis.
        best[column > top] = action
        np.maximum(top, column, out=top)
    return best, top


def shun_untried(pairs: PairFeatures, weights: Array, tried: Array) -> tuple[Array, Array]:
    """Weights and a bias per action that put what no sample tried below what one did.

    Its weights are zero for want of data, which would beat every real value in a log of costs.
    """
    if isinstance(pairs, Joint):
        return weights, np.zeros(pairs.n_actions)
    blocks, tried = weights.reshape(pairs.n_actions, -1), tried.reshape(pairs.n_actions, -1)
    gap = abs(weights).max() or 1.0
    if isinstance(pairs.features, Tabular):
        lowest = np.where(tried, blocks, np.inf).min(axis=0)
        blocks = np.where(tried | np.isinf(lowest), blocks, lowest - gap)
        return blocks.ravel(), np.zeros(pairs.n_actions)
    known = tried.any(axis=1)
    return np.where(known[:, None], blocks, blocks[known.argmax()]).ravel(), -gap * ~known


class LSPI(Learner[LSPISettings, Source]):
    """Each iteration solves for Q of the current policy on all samples, and acts greedily."""

    settings_class = LSPISettings
    remembers = (
        "pairs",
        "q",
        "drawn",
        "rounds",
        "hungry",
        "choices",
        "values",
        "steady",
        "history",
    )

    def __init__(self, settings: LSPISettings, source: Source, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.pairs: PairFeatures = settings.features.build_pairs(source.spaces, rng)
        check_solvable(self.pairs.features, self.pairs.size // self.pairs.features.size)
        usual = 0.0 if isinstance(self.pairs.features, Tabular) else DAMPING
        self.damping = usual if settings.damping is None else settings.damping
        self.online = isinstance(source, OnlineSource)
        self.most_rounds = (settings.rounds or np.inf) if self.online else 1
        by_round = self.online and not settings.episodes
        whole = source.budget.steps or UNBUDGETED_SAMPLES
        self.count = settings.samples or (ROUND_SAMPLES if by_round else whole)
        if not isinstance(source, DatasetSource):
            require_room(source, self.count + self.online * settings.memory)
        if isinstance(source, OnlineSource):
            settings.open(source, self.count)
        self.initial: Policy = UniformPolicy(source.spaces)
        self.q: Function | None = None
        self.drawn: Transitions | None = None
        self.rounds, self.hungry, self.steady = 0, True, False
        self.choices: Array = np.empty(0, np.int64)
        """The policy to evaluate, as its action in each sample's next state."""
        self.values: Array = np.empty(0)
        """What the last Q makes of those actions."""
        self.history = History()
        self.system: BellmanSystem | None = None

    def step(self) -> Metrics:
        """Draw samples if it is time to; evaluate; improve."""
        if self.hungry and not self._draw():
            return {}
        samples, discount = self.samples, self.source.discount
        self.system = system = self.system or BellmanSystem(self.pairs, samples, discount)
        horizon = 1 / (1 - min(discount, ALMOST_ONE))
        low, high = min(samples.rewards.min(), 0) * horizon, max(samples.rewards.max(), 0) * horizon
        # While the policy stays, damped steps only creep towards the undamped solution.
        damping = 0.0 if self.steady else self.damping
        weights = system.evaluate(
            self.choices, self.settings.ridge, damping, self.values.clip(low, high)
        )
        bias = np.zeros(self.pairs.n_actions)
        if not self.online:  # Online, trying it is the cure.
            weights, bias = shun_untried(self.pairs, weights, system.squares > 0)
        self.q = self.pairs.linear(weights)
        if isinstance(self.q, Linear):
            self.q.bias = bias
        choices, masks = self.choices.copy(), samples.next_masks
        for at, values in system.next_values(weights):
            allowed = masked(values + bias, None if masks is None else masks[at])
            choices[at], self.values[at] = improve(allowed, choices[at])
        self.values[samples.terminated] = 0
        choices[samples.terminated] = self.choices[samples.terminated]
        change = float(np.mean(choices != self.choices))
        self.choices, self.steady = choices, change == 0
        self._judge(change, damping, max(high, -low))
        return {"policy_change": change, "mean_value": float(self.values.mean())}

    def _judge(self, change: float, damping: float, largest_return: float) -> None:
        """Decide whether to stop, or to draw again, and what to tell the user."""
        period = self.history.add(self.choices, self._level())
        done = damping == 0 if self.steady else period is not None
        last = self.rounds >= self.most_rounds
        self.converged = last and done
        self.hungry = not last and (done or len(self.history) > self.settings.solves)
        share, self.remark = f"{100 * change:.2g}% of the samples", None
        if abs(self.values).mean() > 2 * largest_return:
            self.remark = (
                "Q is far beyond what the rewards allow, so these features are unstable on these "
                "samples. Try other features, or more damping or ridge."
            )
        elif last and period and not self.steady:
            self.remark = (
                f"The policies cycle with period {period}; the last two differ on {share}."
            )
        elif last and not self.steady:
            self.remark = f"The policy had not settled: its last step changed {share}."

    def _level(self) -> float:
        return float(abs(self.values).mean()) if self.damping else 0.0

    def _draw(self) -> bool:
        """Take up new samples, and say whether there were any."""
        source, settings, policy = self.source, self.settings, self.policy
        if isinstance(source, GenerativeSource):
            self.drawn = generate(source, exploring(policy, 1.0), self.count, self.rng)
        elif isinstance(source, OnlineSource):
            # Until a reward is seen, all actions tie and the greedy one means nothing.
            blind = self.drawn is not None and not self.drawn.rewards.any()
            chances = exploring(policy, 1.0 if blind else settings.epsilon)
            fresh = follow(
                source, chances, self.count, settings.burn_in, self.rng, settings.episodes
            )
            if len(fresh) == 0:
                self.remark = "The last episodes all ended within burn_in steps: lower it."
                return False
            if self.drawn is not None and settings.memory:
                fresh = Transitions.concatenate([self.drawn[-settings.memory :], fresh])
            self.drawn = fresh
        samples, critic = self.samples, self.critic
        after, masks = samples.next_observations, samples.next_masks
        self.choices = policy.act(after, masks, self.rng).astype(np.int64)
        self.values = np.zeros(len(samples)) if critic is None else critic.v(after, masks)
        self.pairs = self.pairs.fitted(samples.observations)
        self.rounds, self.history, self.system = self.rounds + 1, History(), None
        self.history.add(self.choices, self._level())
        # A policy that was given has no values to damp towards.
        self.steady = critic is None and not isinstance(policy, UniformPolicy)
        return True

    @property
    def samples(self) -> Transitions:
        """The log, or what was drawn."""
        if isinstance(self.source, DatasetSource):
            return self.source.data.transitions
        assert self.drawn is not None
        return self.drawn

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return self.initial if self.q is None else GreedyPolicy(self.source.spaces, self.q)

    @property
    def critic(self) -> Critic | None:
        """Q."""
        return None if self.q is None else QCritic(self.q)

    def start_from(self, policy: Policy) -> None:
        """It is evaluated first, and online it draws the first samples."""
        self.initial = policy
