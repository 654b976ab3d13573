"""Least-squares policy iteration (Lagoudakis and Parr 2003; Thiery and Scherrer 2010)."""

import numpy as np

from zoo_approx import Linear, Tabular, check_solvable, value_range
from zoo_core import Critic, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng, masked, small_reward
from zoo_core.critic import QCritic
from zoo_core.exact import ALMOST_ONE
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_lspi import remarks
from zoo_lspi.bellman import BellmanSystem
from zoo_lspi.history import History
from zoo_lspi.improvement import improve, shun_untried
from zoo_lspi.rounds import Rounds, RoundSettings, Source
from zoo_lspi.settings import has_plenty

INERTIA = 0.2
ONLINE_ITERATIONS = 60
"""An online run with few rounds goes on with its last, up to this many iterations in all."""


class LSPISettings(RoundSettings):
    """How far each iteration goes, and how many follow a round."""

    inertia: float | None = setting(
        None,
        "The share of each next value taken from the last Q; by default 0.2, or 0 for a table",
        ge=0,
        le=1,
        search=Range(0.0, 0.6),
    )
    solves: int = setting(4, "Online, the most iterations between two rounds", ge=1)


class LSPI(Learner[LSPISettings, Source]):
    """Each iteration solves for Q of the current policy on all samples, and acts greedily."""

    settings_class = LSPISettings
    remembers = ("pairs", "rounds", "q", "choices", "values", "history", "draw_due")
    divergence_margin, divergence_advice = np.inf, remarks.UNSTABLE

    def __init__(self, settings: LSPISettings, source: Source, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.pairs = settings.features.build_pairs(source.spaces, rng, rich=has_plenty(source))
        basis = self.pairs.features
        check_solvable(basis, self.pairs.size // basis.size)
        usual = 0.0 if isinstance(basis, Tabular) else INERTIA
        self.inertia = usual if settings.inertia is None else settings.inertia
        self.discount = min(source.discount, ALMOST_ONE)
        self.rounds = Rounds(settings, source)
        self.initial: Policy = UniformPolicy(source.spaces)
        self.q: Function | None = None
        self.choices: Array = np.empty(0, np.int64)
        """The policy to evaluate, as its action in each sample's next state."""
        self.values: Array = np.empty(0)
        """What the last Q makes of those actions."""
        self.history = History()
        self.draw_due = True
        self.system: BellmanSystem | None = None

    def step(self) -> Metrics:
        """Draw samples if it is time to; evaluate; improve."""
        if self.draw_due:
            if not self.rounds.draw(self.policy, self.rng):
                self.remark = remarks.BURNT
                return {}
            self._begin_round()
        samples, pairs = self.rounds.samples, self.pairs
        self.system = system = self.system or BellmanSystem(pairs, samples, self.discount)
        old = (
            self.values.clip(*value_range(samples, self.discount, self.source.horizon))
            if self.inertia
            else self.values
        )
        ridge = self.settings.ridge_for(pairs.features)
        weights = system.evaluate(self.choices, ridge, self.inertia, old)

        bias = np.zeros(pairs.n_actions)
        if not self.rounds.online:  # Online, the cure for an untried action is to try it.
            weights, bias = shun_untried(pairs, weights, system.squares > 0)
        q = pairs.linear(weights)
        self.q = Linear(q.features, q.weights, bias) if isinstance(q, Linear) else q
        choices, masks = self.choices.copy(), samples.next_masks
        unit = small_reward(samples.rewards)
        for at, values in system.next_values(weights):
            allowed = masked(values + bias, None if masks is None else masks[at])
            choices[at], self.values[at] = improve(allowed, choices[at], unit)
        choices[samples.terminated], self.values[samples.terminated] = 0, 0.0
        change = float(np.mean(choices != self.choices))
        self.choices = choices
        self._decide(change)
        return {"policy_change": change, "q_mean": self.values.mean()}

    def _begin_round(self) -> None:
        """Carry the policy over to the new samples, and scale the features to them."""
        samples, critic = self.rounds.samples, self.critic or self.initial.critic
        after, masks, going = samples.next_observations, samples.next_masks, ~samples.terminated
        self.choices = self.policy.act(after, masks, self.rng).astype(np.int64) * going
        self.values = np.zeros(len(samples)) if critic is None else critic.v(after, masks) * going
        self.pairs = self.pairs.fitted(samples.observations)
        self.history, self.system = History(), None
        self._record()

    def _record(self) -> int | None:
        return self.history.add(self.choices, float(abs(self.values).mean()) * (self.inertia > 0))

    def _decide(self, change: float) -> None:
        """Whether to stop or to draw again, and what to tell the user."""
        rounds, period = self.rounds, self._record()
        done = period is not None
        lingers = rounds.exhausted and self.source.iterations + 1 < ONLINE_ITERATIONS
        enough = rounds.online and len(self.history) > self.settings.solves and not lingers
        self.converged, self.draw_due = rounds.final and done, done or enough
        self.remark = remarks.got_worse(rounds.first_returns, rounds.last_returns) or (
            remarks.unsettled(change, period) if change and (period or rounds.final) else None
        )

    @property
    def policy(self) -> Policy:
        """Greedy for Q."""
        return self.initial if self.q is None else GreedyPolicy(self.source.spaces, self.q)

    @property
    def critic(self) -> Critic | None:
        """Q."""
        return None if self.q is None else QCritic(self.q)

    def start_from(self, policy: Policy) -> None:
        """It is evaluated first, its critic is the first old Q, and online it explores first."""
        self.initial = policy
