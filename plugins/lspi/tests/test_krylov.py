import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_approx import FeatureSettings
from zoo_core import Dataset, Transitions
from zoo_core.errors import Diverged
from zoo_core.spaces import Spaces
from zoo_lspi import design, krylov
from zoo_lspi import settings as solving
from zoo_lspi.design import SampleFeatures


def log_of(n_actions, count, seed=0, states=None):
    rng = np.random.default_rng(seed)
    if states:
        space, (here, after) = Discrete(states), rng.integers(states, size=(2, count, 1))
    else:
        space, (here, after) = Box(-1, 1, (2,)), rng.uniform(-1, 1, (2, count, 2)).astype("f4")
    actions, ends = rng.integers(n_actions, size=count), rng.random(count) < 0.1
    steps = Transitions(here, actions, rng.normal(size=count), after, ends, ~ends)
    return Dataset(steps, Spaces.of(space, Discrete(n_actions)))


def system(seed, kind="polynomial", weighted=False):
    """A, b and ΦᵀΦ as LSPI has them, and w from the textbook's matrices."""
    log, rng = log_of(9, 900, seed, 12 if kind == "tabular" else None), np.random.default_rng(seed)
    small = {"tiles": 2, "tilings": 1} if kind == "tiles" else {}
    steps, pairs = log.transitions, FeatureSettings(kind=kind, **small).build_pairs(log.spaces, rng)
    actions, weights = rng.integers(9, size=900), rng.uniform(0.5, 2, 900) if weighted else None
    identity = np.eye(pairs.size)
    here = pairs.matrix(steps.observations, steps.actions) @ identity
    after = pairs.matrix(steps.next_observations, actions) @ identity * ~steps.terminated[:, None]
    left = here.T * (1 if weights is None else weights)
    phi = SampleFeatures(pairs, steps, weights)
    times_next, b = phi.times_next(actions, steps.rewards)
    squares = (left @ here).diagonal()
    ridge = 1e-6 * squares[squares > 0].mean() * identity
    expected = np.linalg.solve(left @ (here - 0.95 * after) + ridge, left @ steps.rewards)
    return (phi.gram - 0.95 * times_next, b, squares, pairs.features, phi.gram), expected


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(design, "MOST_BLOCKS", 8)
    monkeypatch.setattr(solving, "MOST_FACTORISED", 10)


@pytest.mark.parametrize("kind", ["polynomial", "tiles", "tabular"])
def test_gmres_alone_gives_the_textbook_weights(kind, monkeypatch):
    monkeypatch.setattr(solving, "factorise", None)

    @settings(max_examples=4, deadline=None)
    @given(st.integers(0, 2**31), st.booleans())
    def check(seed, weighted):
        arguments, expected = system(seed, kind, weighted)
        found = solving.LeastSquaresSettings(ridge=1e-6).solve(*arguments)
        assert found == pytest.approx(expected, abs=1e-8)

    check()


def test_where_gmres_stalls_the_system_is_factorised_or_else_the_run_fails(monkeypatch):
    monkeypatch.setattr(krylov, "RESTART", 1)
    arguments, expected = system(0)
    assert isinstance(arguments[0], krylov.Implicit)
    assert solving.LeastSquaresSettings().solve(*arguments) == pytest.approx(expected, abs=1e-8)
    monkeypatch.setattr(solving, "MAX_DENSE", 10)
    with pytest.raises(Diverged, match="larger ridge"):
        solving.LeastSquaresSettings().solve(*arguments)


def test_a_run_learns_the_same_either_way(learn, monkeypatch):
    log, options = log_of(10, 1500), {"features": "polynomial", "iterations": 3}
    _, implicit = learn("lspi", dataset=log, **options)
    monkeypatch.setattr(design, "MANY_ACTIONS", 11)
    _, factorised = learn("lspi", dataset=log, **options)
    rows = log.transitions.observations
    assert implicit.critic.v(rows) == pytest.approx(factorised.critic.v(rows), abs=1e-8)
