import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_approx import FeatureSettings, Linear, Probe, chunks, survey
from zoo_approx import features as base
from zoo_core import InputError, OnlineSource
from zoo_core.plugin import Budget
from zoo_core.settings import validate
from zoo_core.spaces import Encoder, Labels, Spaces

KINDS = ["auto", "polynomial", "rbf", "placed-rbf", "fourier", "random-fourier", "tiles"]
FREE = Box(-np.inf, np.inf, (2,), np.float64)
SPACES = [
    FREE,
    Box(0, 0, (1,)),
    Box(-3, 3, (2,), np.int64),
    Discrete(5, start=-1),
    MultiDiscrete([3, 2]),
    MultiBinary(2),
    Dict({"size": Box(0, np.inf, (1,)), "colour": Labels(["red", "green", "blue"])}),
    Tuple([Box(0, 1, (1,)), Discrete(5000)]),
]


def build(space, **options):
    settings = validate(FeatureSettings, options, "features")
    return settings.build(Encoder(space), np.random.default_rng(0))


def residual(features, rows, targets):
    design = features(rows)
    return abs(design @ np.linalg.lstsq(design, targets)[0] - targets).max()


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("joint", [False, True])
def test_every_form_agrees_and_survives_a_file(space, kind, joint, sample, reloaded):
    spaces, rng = Spaces.of(space, Discrete(3, start=1)), np.random.default_rng(0)
    rows, actions = sample(spaces, 12), rng.integers(3, size=12)
    unfitted = FeatureSettings(kind=kind, joint=joint).build_pairs(spaces, rng)
    pairs = unfitted.fitted(rows)
    weights = rng.normal(size=unfitted.size)
    function = pairs.linear(weights)
    q = function(rows)
    indices, values = pairs.sparse(rows)
    assert indices.shape == (12, 3, pairs.active)
    assert q == pytest.approx((weights[indices] * values).sum(axis=2))
    assert q[np.arange(12), actions] == pytest.approx(pairs.matrix(rows, actions) @ weights)
    assert q[:1] == pytest.approx(function(rows[:1]))
    assert q == pytest.approx(Probe(rows)(function))
    assert function(rows[:0]).shape == (0, 3)
    assert np.array_equal(q, reloaded(function, spaces)(rows))


@given(st.sampled_from(KINDS), st.floats(-8, 8), st.floats(-1000, 1000))
def test_unbounded_observations_may_come_in_any_units(kind, power, shift):
    rows = np.random.default_rng(0).normal(size=(50, 2))
    other = (rows + shift) * [10**power, 1]
    features = build(FREE, kind=kind)
    assert features.fitted(other)(other) == pytest.approx(features.fitted(rows)(rows), abs=1e-6)


@pytest.mark.parametrize(("bound", "kept"), [(2, True), (100, False), (1e20, False)])
def test_declared_bounds_are_kept_unless_they_are_loose(bound, kept):
    rows = np.linspace(-1, 1, 1001)[:, None]
    scaler = build(Box(-bound, bound, (1,)), kind="rbf").fitted(rows).scaler
    assert scaler.high[0] == pytest.approx(bound if kept else 1.2, abs=0.01)


def test_an_outlier_does_not_set_the_range():
    rows = np.random.default_rng(0).random((5000, 2))
    rows[7] = 1e9
    assert build(FREE, kind="tiles").fitted(rows).scaler.high.max() < 1.2


def test_a_polynomial_spans_the_monomials_of_its_degree_and_no_more():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    x, y = rows.T
    features = build(FREE, kind="polynomial", degree=3).fitted(rows)
    assert features.size == 10
    assert residual(features, rows, 1 + x * y**2 - y**3 + x) < 1e-9
    assert residual(features, rows, x**2 * y**2) > 0.01


def test_a_discrete_state_is_read_as_its_number_in_the_users_terms():
    features = build(Discrete(5, start=10), kind="polynomial", low=10, high=14)
    assert features(np.array([[0], [3]])).tolist() == [[1, -1, 1], [1, 0.5, 0.25]]


def test_gaussians_with_explicit_bounds_follow_the_formula_and_ignore_the_data():
    grid = {"centres": 3, "low": [-math.pi / 4, -1], "high": [math.pi / 4, 1], "width": 1.0}
    rows = np.array([[0.3, -2.0]])
    centres = [(a, b) for a in (-math.pi / 4, 0, math.pi / 4) for b in (-1, 0, 1)]
    expected = [1, *(math.exp(-(math.dist(rows[0], each) ** 2) / 2) for each in centres)]
    assert build(FREE, kind="rbf", **grid).fitted(rows)(rows)[0] == pytest.approx(expected)


def test_fourier_features_follow_the_formula():
    found = build(Box(0, 1, (2,)), kind="fourier", order=2)(np.array([[0.2, 0.7]]))[0]
    expected = [math.cos(math.pi * (0.2 * i + 0.7 * j)) for i in range(3) for j in range(3)]
    assert found == pytest.approx(expected)


def test_random_fourier_features_approximate_a_gaussian_kernel():
    features = build(Box(0, 1, (2,)), kind="random-fourier", count=20_000, bandwidth=0.25)
    one, other = features(np.array([[0.1, 0.2], [0.4, 0.6]]))
    width = 0.25 * math.sqrt(2)
    assert one @ other / 10_000 == pytest.approx(math.exp(-(0.5**2) / (2 * width**2)), abs=0.03)


@given(st.floats(0, 0.8), st.floats(0, 0.2))
def test_points_share_tiles_in_proportion_to_their_nearness(start, distance):
    features = build(Box(0, 1, (1,)), kind="tiles", tilings=16, tiles=5)
    one, other = features(np.array([[start], [start + distance]]))
    assert one.sum() == other.sum() == 16
    assert one @ other == pytest.approx(16 * (1 - 5 * distance), abs=1.001)


def test_tiles_hold_points_outside_the_range_at_its_edge():
    features = build(Box(0, 1, (2,)), kind="tiles")
    assert np.array_equal(features(np.array([[1e30, -5.0]])), features(np.array([[1.0, 0.0]])))


@pytest.mark.parametrize(("categories", "interacts"), [("auto", True), ("added", False)])
def test_categories_get_their_own_coefficients_or_only_their_own_level(
    categories, interacts, sample
):
    space = Tuple([Box(0, 1, (1,)), Discrete(3)])
    rows = sample(Spaces.of(space, Discrete(1)), 60)
    features = build(space, kind="polynomial", degree=1, categories=categories)
    assert residual(features, rows, rows[:, 0] + (rows[:, 1] == 1)) < 1e-9
    assert (residual(features, rows, rows[:, 0] * (rows[:, 1] == 1)) < 1e-9) == interacts


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 8, 17, 100, 20_000])
@pytest.mark.parametrize("purpose", [{}, {"rich": True}, {"incremental": True}])
def test_auto_stays_affordable_in_any_dimension(width, purpose):
    encoder = Encoder(Box(-np.inf, np.inf, (width,)))
    features = FeatureSettings().build(encoder, np.random.default_rng(0), **purpose)
    assert 1 < features.active <= 256
    assert features.size < 200_000


def test_auto_is_a_table_on_small_finite_spaces_only():
    blackjack = Tuple([Discrete(32), Discrete(11), Discrete(2)])
    assert build(blackjack).linear(np.zeros((704, 2))).kind == "table"
    assert build(MultiDiscrete([10] * 7)).size == 71
    assert build(Box(0, 10**6, (1,), np.int64)).size == 11


def test_a_users_function_gets_observations_as_the_environment_gives_them(reloaded):
    Path("mine.py").write_text(
        "def one(o): return [1, o['size'][0] * (o['colour'] == 'blue')]\n"
        "def many(o): return o['size'] * (o['colour'] == 'blue')[:, None]\n"
        "def pair(o, action): return o['size'][0] * action\n"
    )
    spaces = Spaces.of(SPACES[6], Discrete(2, start=5))
    rows = spaces.observations.encode({"size": [3.0], "colour": "blue"})
    features = build(SPACES[6], kind="mine.py:one")
    assert features(rows).tolist() == [[1, 3]]
    assert build(SPACES[6], kind="mine.py:many", batched=True)(rows).tolist() == [[3]]
    pairs = FeatureSettings(kind="mine.py:pair", joint=True).build_pairs(spaces, None)
    function = pairs.linear(np.ones(1))
    assert reloaded(function, spaces, features="mine.py:pair")(rows).tolist() == [[15, 18]]
    with pytest.raises(InputError, match="never runs code"):
        reloaded(function, spaces)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda o: o.missing, "failed with AttributeError"),
        (lambda o: [], "gave shape"),
        (lambda o: [1.0] * int(o[0]), "1 numbers at first and then 2"),
        (lambda o: [math.inf], "not finite"),
        (lambda o: None, "not finite"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises(InputError, match=message):
        build(FREE, kind=function)(np.array([[2.0, 0.0]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "rfb"}, "Did you mean 'rbf'"),
        ({"centres": 3}, "centres is an option of rbf"),
        ({"kind": "rbf", "centres": [3, 3, 3]}, "each of the 2 numeric columns"),
        ({"kind": "rbf", "centres": 10**6}, r"about 10\^12 features"),
        ({"kind": "tiles", "tiles": 10**30}, "fewer tiles"),
        ({"kind": "fourier", "order": 10**6}, "a lower order"),
        ({"kind": "rbf", "low": 0}, "both low and high"),
        ({"kind": "rbf", "low": 1, "high": 1}, "must lie below"),
        ({"kind": "tabular"}, "finite observation space"),
        ({"kind": "matrix", "matrix": [[1, 2], [1]]}, "all of one length"),
        ({"kind": "matrix", "matrix": [[1, 2], []]}, "all of one length"),
        ({"kind": "nowhere.py:features"}, "Could not load"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(FREE, **options)


def test_a_probe_recomputes_only_what_its_cache_cannot_hold(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_NUMBERS", 20)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 30 * 2 * 8)
    calls = []
    features = build(FREE, kind=lambda row: calls.append(1) or row)
    rows = np.random.default_rng(0).normal(size=(100, 2))
    probe = Probe(rows)
    for weights in (np.eye(2), np.ones((2, 1))):
        assert probe(Linear(features, weights)) == pytest.approx(rows @ weights)
    assert len(calls) == 1 + 100 + 70


@pytest.mark.parametrize(("name", "steps"), [("CartPole-v1", 50), ("FrozenLake-v1", 0)])
def test_a_survey_spends_a_tenth_of_the_budget_and_only_if_needed(name, steps):
    mdp, rng = zoo_core.load_mdp(name), np.random.default_rng(0)
    source = OnlineSource(mdp, rng, 0.9, Budget(500))
    assert len(survey(build(mdp.observation_space), source, rng)) == source.steps == steps
