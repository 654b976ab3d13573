"""Offers to customers, month after month."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from benchmarks.logs.simulator import Outcome, Simulator, month
from zoo_core.arrays import Array, Rng


class Retention(Simulator):
    """Two years of five masked offers. Six of 32 columns matter; some have gaps or many labels."""

    actions = ("call", "discount", "email", "none", "upsell")
    gamma, episodes, rows, scored = 0.97, 10_000, 24, 10_000

    def __init__(self, idle: int = 18) -> None:
        self.noise = [f"x{at}" for at in range(idle)]
        causes = ["engagement", "tickets", "habit", "plan", "segment", "do_not_call"]
        others = ["nps", "income", "age", "logins", "tenure", "channel", "device", "city"]
        self.observed = [*causes, *others, *self.noise]

    @property
    def columns(self) -> dict[str, Any]:
        """With a mask for each offer."""
        return super().columns | {"mask": [f"ok_{name}" for name in self.actions]}

    def start(self, n: int, rng: Rng) -> dict[str, Any]:
        """Customers join over two years."""
        income = rng.lognormal(10.5, 0.6, n).round()
        profile = {
            "do_not_call": (rng.random(n) < 0.25) * 1,
            "age": rng.integers(18, 80, n),
            "income": np.where(rng.random(n) < 0.15, np.nan, income),
            "channel": rng.choice(["ads", "organic", "referral", "store"], n),
            "device": rng.choice(["android", "ios", "web"], n),
            "city": np.char.add("c", (rng.zipf(1.5, n) % 4000).astype(str)),
        }
        return {
            "profile": profile,
            "joined": rng.integers(24, size=n),
            "segment": rng.integers(3, size=n),
            "plan": rng.choice(3, n, p=[0.55, 0.3, 0.15]),
            "engagement": rng.beta(3, 3, n),
            "tickets": rng.binomial(2, 0.2, n),
            "habit": np.zeros(n, int),
        }

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """Mostly nothing; calls follow tickets, and discounts low engagement."""
        s.allowed = np.ones((s.n, 5), bool)
        s.allowed[:, [0, 1, 4]] = np.c_[s.profile["do_not_call"] == 0, s.habit < 3, s.plan < 2]
        logits = np.tile([-1.6, -0.2, 0.1, 1.2, -1.2], (s.n, 1))
        logits[:, [0, 1, 4]] += np.c_[0.5 * s.tickets, -1.5 * s.engagement, 0.8 * s.engagement]
        return np.asarray(softmax(np.where(s.allowed, logits, -np.inf), axis=1))

    def observe(self, s: Any, rng: Rng) -> Mapping[str, Any]:
        """A survey's score is missing four times in ten."""
        nps = rng.normal(10 * s.engagement - s.tickets, 2).round().clip(0, 10)
        return {
            **s.profile,
            **dict(zip(self.noise, rng.normal(size=(len(self.noise), s.n)).round(3), strict=True)),
            **dict(zip(self.columns["mask"], s.allowed.T * 1, strict=True)),
            "date": month(s.joined + s.t),
            "engagement": s.engagement.round(3),
            "tickets": s.tickets,
            "habit": s.habit,
            "plan": np.take(["basic", "plus", "premium"], s.plan),
            "segment": np.take(["business", "family", "student"], s.segment),
            "nps": np.where(rng.random(s.n) < 0.4, np.nan, nps),
            "logins": rng.poisson(20 * s.engagement),
            "tenure": s.t,
        }

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """Discounts hold the thrifty and grow a habit. An upsell suits only the engaged."""
        call, discount, email, _, upsell = np.eye(5)[actions].T
        margin = np.take([10, 18, 30], s.plan) * (1 - 0.3 * discount) - 7 * call - 0.3 * email
        churn = -2.4 - 2.6 * s.engagement + (0.55 - 0.3 * call) * s.tickets
        churn += np.take([0.1, 0.8, 1.8], s.segment) * (0.12 * s.plan - discount)
        churn += 0.3 * s.habit * (1 - discount) + upsell * (1.1 - 1.3 * s.engagement)
        leaves, upgrades, solved, raised = rng.random((4, s.n))
        s.plan = np.minimum(s.plan + (upgrades < 0.6 * upsell * expit(9 * s.engagement - 6.48)), 2)
        pull = 0.12 * (0.45 - s.engagement) + email * np.where(s.engagement < 0.55, 0.09, -0.04)
        s.engagement = rng.normal((s.engagement + pull - s.tickets / 40).clip(0, 1), 0.08).clip(
            0, 1
        )
        waiting = np.where(call, 0, np.maximum(s.tickets - (solved < 0.15), 0))
        s.tickets = np.minimum(waiting + (raised < 0.15), 3)
        s.habit = (s.habit + np.where(discount, 1, -1)).clip(0, 3)
        return Outcome(margin, rng.normal(margin).round(2), leaves < expit(churn))


class Offers(Simulator):
    """A year with true propensities. A discount never pays, and each trap makes it seem to.

    hidden: an unlogged signal drives both the discount and the margin.
    drift: discounts and prices both rise with the calendar.
    habit: discounts lower later margins, and no column counts them.
    """

    actions, observed, rows = ("discount", "email", "none"), ("engagement", "size"), 13

    def __init__(self, trap: str | None = None) -> None:
        self.trap = trap

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Customers join over three years."""
        customers = {"engagement": rng.beta(3, 3, n), "size": rng.random(n)}
        return customers | {"joined": rng.integers(36, size=n), "habit": np.zeros(n)}

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """Emails go to the less engaged."""
        s.signal, s.calendar = rng.normal(size=s.n), (s.joined + s.t) / 48
        logits = np.c_[np.full(s.n, -1.0), 1 - 2 * s.engagement, np.full(s.n, 0.5)]
        logits[:, 0] += {"hidden": 1.2 * s.signal, "drift": 6 * s.calendar - 3}.get(self.trap, 0)
        return np.asarray(softmax(logits, axis=1))

    def observe(self, s: Any, rng: Rng) -> Mapping[str, Any]:
        """With the month."""
        return {**super().observe(s, rng), "date": month(s.joined + s.t)}

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """An email draws engagement to the middle."""
        discount, email, _ = np.eye(3)[actions].T
        margin = 20 * s.engagement + 3 * s.size - discount - 0.8 * email
        if self.trap == "hidden":
            margin += 3 * s.signal
        elif self.trap == "drift":
            margin += 4 * s.calendar + 0.5 * discount
        elif self.trap == "habit":
            margin += 2.5 * discount - 0.6 * s.habit
        pull = (0.2 + 0.1 * email) * (0.5 - s.engagement)
        s.engagement = rng.normal(s.engagement + pull, 0.06).clip(0, 1)
        s.habit = 0.9 * s.habit + discount
        return Outcome(margin, rng.normal(margin, 4))
