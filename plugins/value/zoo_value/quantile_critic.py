"""A critic that knows the distribution of the return. It loads without torch."""

from dataclasses import dataclass, field

import numpy as np

from zoo_core.arrays import Array
from zoo_core.critic import QCritic
from zoo_core.functions import Function


@dataclass(eq=False)
class QuantileCritic(QCritic):
    """Q is the mean return, also under a `policy` that avoids risk."""

    kind = "quantile-critic"

    distribution: Function = field(kw_only=True)
    """Gives `count` quantiles for the first action, then for the second, and so on."""
    count: int = field(kw_only=True)

    def quantiles(self, observations: Array) -> Array:
        """Of shape `(n, n_actions, count)`, at the levels (i + ½) / count."""
        outputs = self.distribution(observations)
        return np.reshape(outputs, (len(outputs), outputs.shape[1] // self.count, self.count))
