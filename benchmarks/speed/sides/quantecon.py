"""QuantEcon's side."""

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

from benchmarks.speed.job import WARM_UP, Job, Measurement, Stopwatch


def value_iteration(job: Job) -> Measurement:
    """The loop of its `value_iteration`, with its test for convergence, in two parts."""
    data = np.load(job.inputs)
    rewards = data["rewards"]
    transitions = sparse.csr_matrix((data["data"], data["indices"], data["indptr"]))
    problem = DiscreteDP(
        rewards.ravel(), transitions, 0.99, *np.indices(rewards.shape).reshape(2, -1)
    )
    values, scratch = np.zeros((2, len(rewards)))
    watch, done = Stopwatch(), 0
    for goal in (max(int(WARM_UP * job.length), 1), job.length):
        done += problem.operator_iteration(
            problem.bellman_operator, values, goal - done, 0, Tv=scratch
        )
        watch.mark(done)
    return watch.read() | {"result": values.mean().item()}
