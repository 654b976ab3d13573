"""Patients on a ward, day after day."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from benchmarks.logs.simulator import Outcome, Simulator
from zoo_core.arrays import Array, Rng


class Ward(Simulator):
    """Stays end in discharge or death, and no propensity is logged.

    Doctors give the strong drug to the sickest, and fluids to those who are about to recover, so
    fluids look good though they do nothing. A test is missing unless the patient seemed ill.
    """

    actions = ("fluids", "strong", "wait")
    observed = ("severity", "lactate", "frailty", "unit", *(f"lab{at}" for at in range(36)))
    gamma, episodes, rows, scored, logs_propensities = 0.99, 12_000, 60, 40_000, False

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """The unit says nothing."""
        patients = {"severity": rng.normal(size=n), "frailty": rng.beta(2, 4, n)}
        return patients | {"unit": rng.choice(list("ABCDEFGH"), n)}

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """By severity and frailty."""
        logits = np.c_[-0.7 * s.severity, 0.6 * s.severity + s.frailty - 1.2, np.zeros(s.n)]
        return np.asarray(softmax(logits.clip(-2, 2), axis=1))

    def observe(self, s: Any, rng: Rng) -> Mapping[str, Any]:
        """The other tests are noise."""
        tests = {name: rng.normal(size=s.n).round(2) for name in self.observed[4:]}
        lactate = np.where(s.severity > 0.3, np.exp(rng.normal(s.severity / 2, 0.3)), np.nan)
        known = {"severity": s.severity.round(2), "frailty": s.frailty.round(2), "unit": s.unit}
        return tests | known | {"lactate": lactate.round(1)}

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """The drug lowers severity, and is a risk for the frail."""
        strong = actions == 1
        dies = expit(s.severity + s.frailty * (1 + 2 * strong) - 4.2)
        leaves = (1 - dies) * expit(-1.5 - 1.2 * s.severity)
        s.severity = rng.normal(0.9 * s.severity - 0.5 * strong, 0.4)
        fate = rng.random(s.n)
        died, left = fate < dies, fate > 1 - leaves
        return Outcome(100 * leaves - 1, 100 * left - 1.0, died | left)
