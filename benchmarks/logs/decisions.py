"""One randomised decision for each person."""

from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.logs.simulator import Outcome, Simulator
from zoo_core.arrays import Array, Rng


class Randomised(Simulator):
    """Every action is as likely as any other."""

    truly_ends = True

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """Equal shares."""
        return np.full((s.n, len(self.actions)), 1 / len(self.actions))


class Loans(Randomised):
    """A loan earns 1, and one in fifty has a loss with a Pareto tail. It loses 1 on average."""

    actions, observed = ("decline", "lend"), ("score",)

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """The score says nothing."""
        return {"score": rng.random(n)}

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """The mean loss of a default is 100."""
        losses = np.where(rng.random(s.n) < 0.02, 10 * rng.pareto(1.1, s.n), 0)
        return Outcome(-1.0 * actions, rng.normal(actions * (1 - losses)))


class Mailing(Randomised):
    """Three arms and no propensity column. One customer in a hundred buys."""

    actions, observed = ("none", "shoes", "tools"), ("recency", "history", "region", "newcomer")
    episodes, scored, logs_propensities = 64_000, 64_000, False

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Only recency matters."""
        return {
            "recency": rng.integers(1, 13, n),
            "history": rng.lognormal(5, 1, n).round(2),
            "region": rng.choice(["city", "rural", "suburb"], n),
            "newcomer": rng.integers(2, size=n),
        }

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """A purchase is worth 114 on average."""
        rate = np.take([0.005, 0.009, 0.014], actions) * (1.4 - s.recency / 16)
        spent = np.where(rng.random(s.n) < rate, rng.gamma(1.5, 76, s.n).round(2), 0)
        return Outcome(114 * rate, spent)


class Trial(Randomised):
    """2,000 patients and four arms. None of 15 measurements changes which arm is best."""

    actions, observed = ("a", "b", "c", "d"), tuple(f"lab{at}" for at in range(15))
    episodes, logs_propensities = 2000, False

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Independent measurements."""
        return {name: rng.normal(size=n).round(2) for name in self.observed}

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """The noise dwarfs the arms' differences."""
        mean = np.take([-17, 54, 19, 27], actions) - 40 * s.lab0
        return Outcome(mean, rng.normal(mean, 115))


class Placebo(Trial):
    """No arm does anything, and doctors give the first to those who will do well anyway."""

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """By the one measurement that matters."""
        return np.asarray(softmax(np.outer(s.lab0, [-0.6, 0.3, 0.3, 0]), axis=1))

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """As in the trial."""
        return Outcome(-40 * s.lab0, rng.normal(-40 * s.lab0, 115))


class Coupons(Randomised):
    """A coupon wins the lapsed outside towns, and is wasted on the rest. On average it is even."""

    actions, observed = ("coupon", "nothing"), ("idle_days", "area", "basket", "age")
    episodes, scored, logs_propensities = 4000, 50_000, False

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Some baskets are not known."""
        return {
            "idle_days": rng.exponential(60, n).round(),
            "area": rng.choice(["rural", "suburb", "town"], n),
            "basket": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(3, 0.5, n).round(2)),
            "age": rng.integers(18, 90, n),
        }

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """A third of the customers gain 8, and the others lose 4."""
        lift = np.where((s.idle_days > 41) & (s.area != "town"), 8, -4)
        mean = 30 - s.idle_days / 20 + lift * (actions == 0)
        return Outcome(mean, rng.normal(mean, 20))
