import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_approx import FeatureSettings, compiled
from zoo_core.spaces import Spaces
from zoo_value.grids import cells, grids_of

GRIDDED = [
    (Discrete(7, start=3), "auto"),
    (MultiDiscrete([3, 49, 2]), "tabular"),
    (Box(-3, 7, (2,), np.int64), "tabular"),
    (Box(-3, 7, (2,), np.int64), "tiles"),  # Its rows lie on the edges of tiles.
    (Box(-np.inf, np.inf, (3,)), "tiles"),
    (Tuple([Discrete(3), Box(0, 1, (2,)), Discrete(5)]), "tiles"),
]


@pytest.mark.parametrize(("space", "kind"), GRIDDED)
@settings(max_examples=3, deadline=None)
@given(seed=st.integers(0, 1000))
def test_the_compiled_loop_finds_the_features_of_the_saved_policy(space, kind, seed):
    spaces = Spaces.of(space, Discrete(3))
    space.seed(seed)
    rows = np.vstack([spaces.observations.encode(space.sample()) for _ in range(100)])
    pairs = FeatureSettings(kind=kind).build_pairs(spaces, np.random.default_rng(0))
    grids, (positions, values) = grids_of(pairs), pairs.sparse(rows)
    found = [np.empty_like(grids.firsts) for _ in rows]
    for row, own in zip(rows, found, strict=True):
        compiled(cells)(grids, row.astype(np.float64), own)
    assert np.array_equal(found, positions)
    assert (values == 1).all()


@pytest.mark.parametrize("options", [{"kind": "rbf"}, {"kind": "tiles", "joint": True}])
def test_other_features_have_no_grids(options):
    spaces = Spaces.of(Box(0, 1, (2,)), Discrete(3))
    pairs = FeatureSettings(**options).build_pairs(spaces, np.random.default_rng(0))
    assert len(grids_of(pairs).columns) == 0
