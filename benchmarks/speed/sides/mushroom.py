"""MushroomRL's side."""

import itertools

import numpy as np
from mushroom_rl.algorithms.value import LSPI
from mushroom_rl.core import MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.basis import GaussianRBF, PolynomialBasis
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete

from benchmarks.speed.job import Job, Measurement, Stopwatch


class StopAfter(Parameter):
    """A tolerance that ends LSPI's loop, which has no cap, after a number of solves."""

    def __init__(self, solves: int) -> None:
        super().__init__(0.0)
        self.tolerances = iter([-1.0] * solves + [np.inf])

    def __call__(self) -> float:
        """Out of reach, until the last."""
        return next(self.tolerances)


def lspi(job: Job) -> Measurement:
    """One call of `fit`, with its own basis functions."""
    data = dict(np.load(job.inputs))
    centres = itertools.product([-np.pi / 4, 0, np.pi / 4], [-1, 0, 1])
    basis = [PolynomialBasis(), *(GaussianRBF(np.array(at), np.full(2, 2.0)) for at in centres)]
    features = Features(basis_list=basis)
    info = MDPInfo(Box(-np.inf, np.inf, (2,)), Discrete(3), gamma=0.95, horizon=3000)
    shapes = {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}
    agent = LSPI(info, EpsGreedy(Parameter(0.0)), shapes, StopAfter(job.length), features=features)
    columns = data["observations"], data["actions"][:, None], data["rewards"]
    ends = data["terminals"], data["terminals"] | data["timeouts"]
    samples = list(zip(*columns, data["next_observations"], *ends, strict=True))
    watch = Stopwatch()
    watch.mark(0)
    agent.fit(samples)
    watch.mark(job.length)
    measured = watch.read()
    values = agent.approximator.predict(features(data["observations"]))
    return measured | {"result": values.max(axis=1).mean().item()}
