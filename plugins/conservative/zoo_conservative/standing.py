"""A policy on a model, and the two results that make small steps safe."""

from dataclasses import dataclass

from zoo_core import exact
from zoo_core.arrays import Array
from zoo_core.model import Model


@dataclass(frozen=True)
class Standing:
    """Where a policy stands. Policies here are tables of probabilities."""

    policy: Array
    value: float
    """J, from the initial distribution."""
    q: Array
    advantages: Array
    occupancy: Array
    """ρ(s) = Σ_t γ^t P(s_t = s)."""

    @classmethod
    def of(cls, model: Model, policy: Array, discount: float) -> "Standing":
        """By solving the Bellman equations."""
        discount = min(discount, exact.ALMOST_ONE)
        values = exact.state_values(model, policy, discount)
        q, occupancy = model.backup(values, discount), exact.occupancy(model, policy, discount)
        return cls(policy, float(model.initial @ values), q, q - values[:, None], occupancy)

    @property
    def shares(self) -> Array:
        """The occupancy, scaled to sum to one."""
        shares: Array = self.occupancy / self.occupancy.sum()
        return shares

    @property
    def logit_slopes(self) -> Array:
        """The policy gradient of a table of logits: ρ(s) π(a|s) A(s, a)."""
        slopes: Array = self.occupancy[:, None] * self.policy * self.advantages
        return slopes

    def gain(self, other: Array, occupancy: Array | None = None) -> float:
        """Σ_s ρ(s) Σ_a π'(a|s) A(s, a).

        Under the other policy's occupancy this is J(π') - J(π), the performance difference. Under
        this policy's own, the default, it is what the surrogate predicts for that.
        """
        visits = self.occupancy if occupancy is None else occupancy
        return float(visits @ (other * self.advantages).sum(axis=1))

    def improvement(self, after: "Standing") -> dict[str, float]:
        """The metrics of a step from here."""
        return {
            "exact_value": after.value,
            "predicted_improvement": self.gain(after.policy),
            "realised_improvement": after.value - self.value,
        }
