"""Hypothesis strategies for spaces."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
sizes = st.lists(st.integers(1, 4), min_size=1, max_size=3)
discretes = st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))


@st.composite
def boxes(draw, unbounded=True):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int64, np.int8, np.uint8]))
    low = draw(st.integers(0 if dtype is np.uint8 else -20, 20))
    high = low + draw(st.integers(0, 50))
    if unbounded and np.dtype(dtype).kind == "f":
        low, high = draw(st.sampled_from([low, -np.inf])), draw(st.sampled_from([high, np.inf]))
    return spaces.Box(low, high, draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    counts = draw(sizes)
    return spaces.MultiDiscrete(counts, start=[draw(st.integers(-2, 2)) for _ in counts])


action_spaces = st.one_of(
    discretes, boxes(), multi_discretes(), st.builds(spaces.MultiBinary, st.integers(1, 3) | sizes)
)
observation_spaces = st.recursive(
    action_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.text("ab $", max_size=3), inner, min_size=1, max_size=3).map(
            spaces.Dict
        )
    ),
    max_leaves=4,
)
