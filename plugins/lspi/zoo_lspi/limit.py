"""What LSTD's sums tend to, computed from a model."""

import numpy as np
from scipy import sparse

from zoo_approx import Features, PairFeatures
from zoo_core import ModelSource, exact
from zoo_core.arrays import Array
from zoo_lspi.sums import Sums, scale_rows


def add_limit(
    sums: Sums,
    source: ModelSource,
    features: Features | PairFeatures,
    target: Array,
    behaviour: Array,
    trace_decay: float,
) -> None:
    """A = Zᵀ(Φ - discount PΦ) and b = Zᵀr, with Z = (I - discount λ Pᵀ)⁻¹ DΦ.

    P is the target's chain. D holds the behaviour's stationary law, with a restart after each
    termination.
    """
    model, rows = source.model, source.spaces.observations.rows()
    law = exact.occupancy(model, behaviour, 1.0)
    if isinstance(features, PairFeatures):
        pairs = np.arange(target.size)
        states, actions = np.divmod(pairs, model.n_actions)
        here = features.matrix(rows[states], actions)
        moves = model.transitions @ sparse.csr_array((target.ravel(), (states, pairs)))
        rewards, law = model.rewards.ravel(), (law[:, None] * behaviour).ravel()
    else:
        here, (moves, rewards) = features.matrix(rows), exact.chain(model, target)
    eligibility = weighted = scale_rows(here, law / law.sum())
    if decay := min(source.discount * trace_decay, exact.ALMOST_ONE):
        system = (sparse.eye_array(len(law)) - decay * moves.T).tocsc()
        columns = weighted.tocsc() if sums.is_sparse else weighted
        eligibility = sparse.linalg.spsolve(system, columns).reshape(here.shape)
    differences = here - source.discount * (moves @ here)
    sums.add(eligibility, differences, rewards, (weighted * here).sum(axis=0))
