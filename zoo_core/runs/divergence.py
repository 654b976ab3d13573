"""The divergence guard: no value exceeds the largest reward, earned at every step."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.arrays import Array
from zoo_core.critic import Critic
from zoo_core.errors import Diverged
from zoo_core.learner import Learner
from zoo_core.storage.parts import holds_nan

SUSPECT = 2
"""A last solve whose values are on average this many times beyond the possible gets a note."""


class DivergenceGuard:
    """Holds each iteration's critic against the rewards, in the states that were drawn last."""

    def __init__(self, learner: Learner[Any, Any]) -> None:
        self.learner = learner
        self._initial = learner.critic

    def check(self, metrics: Mapping[str, float], policy: object, critic: Critic | None) -> None:
        """Raise `Diverged` if an iteration's outcome is far too large, or is no number."""
        symptom = self._excess(critic, self.learner.divergence_margin, np.max)
        for key, value in metrics.items():
            if not (symptom or math.isfinite(value)):
                symptom = f"{key} is {value}"
        if not symptom and holds_nan([policy, critic]):
            symptom = "its weights are no longer numbers"
        if symptom:
            when = f"The learner diverged in iteration {self.learner.source.iterations + 1}"
            raise Diverged(f"{when}: {symptom}. {self._advice()}".strip())

    def remark(self, critic: Critic | None) -> str | None:
        """A sentence on a critic that cannot be right, from a learner that is never stopped."""
        unbounded = self.learner.divergence_margin == math.inf
        if not (symptom := unbounded and self._excess(critic, SUSPECT, np.mean)):
            return None
        advice = self._advice()
        if self.learner.source.discount == 1:
            advice = "As the learner sees it, the policy never ends. Lower --gamma."
        return f"The critic is far beyond what the rewards allow: {symptom}. {advice}".strip()

    def _excess(self, critic: Critic | None, margin: float, size_of: Any) -> str | None:
        source = self.learner.source
        if critic is None or margin == math.inf or not (probe := source.probe()):
            return None
        size = max(float(size_of(_sizes(critic, *probe))), self.learner.critic_error)
        possible = source.largest_value
        # Values that began large, as after --init or a resume, are no sign of divergence.
        if size > margin * possible and self._initial is not None:
            possible += float(size_of(_sizes(self._initial, *probe)))
        if not size > margin * possible:
            return None
        return f"its values reached {size:.3g}, where the rewards explain at most {possible:.3g}"

    def _advice(self) -> str:
        has_rate = "learning_rate" in type(self.learner.settings).model_fields
        return self.learner.divergence_advice or "Try a smaller learning_rate." * has_rate


def _sizes(
    critic: Critic, rows: Array, masks: Array | None, actions: Array | None, memories: Array | None
) -> Array:
    """|V(s)|, or |Q(s, a)| of the action that was taken where that is larger."""
    if memories is not None:
        critic = critic.given(memories)  # They are a step old, which leaves the size as it is.
    values, q = abs(critic.v(rows, masks)), None if actions is None else critic.q(rows, actions)
    return values if q is None else np.maximum(values, abs(q))
