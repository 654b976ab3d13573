"""onnxruntime against the policy itself, on 10,000 observations."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import zoo_core
from zoo_approx import Clock, FeatureSettings, RegressorSettings, Stack, Staged
from zoo_conservative.mixture import Mixture
from zoo_core import InputError
from zoo_core.functions import MLP, Table
from zoo_core.policies import (
    DeterministicPolicy,
    GaussianPolicy,
    GreedyPolicy,
    ProbabilityPolicy,
    SoftmaxPolicy,
    UniformPolicy,
)
from zoo_core.spaces import Labels, Spaces
from zoo_core.spaces.masks import KnownMasks
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface
from zoo_neural.functions import Convolutions, LayersOver
from zoo_pessimistic.ellipsoids import LowerBound
from zoo_value.truncated import Truncated

COUNT = 10_000
PLANE = gym.Box(np.array([-1, 10], "f4"), np.array([2, 30], "f4"))
GRID = gym.Tuple([gym.Discrete(4, start=-1), gym.Box(2, 6, (), np.int64), gym.MultiBinary(2)])
MIXED = gym.Dict(
    [
        ("miles", gym.Box(-np.inf, np.inf, (), np.float64)),
        ("région", Labels(["north", "süd", "east"])),
        ("wheel", gym.Dict([("wear", PLANE), ("size", Labels([17, 15, 22]))])),
    ]
)
THREE = gym.Discrete(3, start=-1)
FORCES = gym.Box(np.array([[-2, 0]], "f4"), np.array([[2, 100]], "f4"))


def session_of(policy):
    with tempfile.TemporaryDirectory() as folder:
        export(policy, "onnx", Path(folder, "policy.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(Path(folder, "policy.onnx"), options)


def run(policy, rows, masks=None):
    return session_of(policy).run(None, Interface(policy).inputs_for(rows, masks))


@pytest.fixture(scope="module")
def agree(random_rows):
    def check(policy, count=COUNT, masks=None):
        encoder, decoder = policy.spaces.observations, policy.spaces.actions
        rows = random_rows(encoder, count, np.random.default_rng(1))
        allowed = policy.allowed(rows) if masks is None else masks
        expected = decoder.decode_batch(policy.act(rows, allowed))
        actual, *_ = run(policy, rows, masks)
        assert actual.shape == expected.shape
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=1e-4 * decoder.radius.max())
        else:
            # Sums of float32 in another order can tip a near tie.
            assert np.count_nonzero(actual != expected) <= count // 5000
        assert len(np.unique(expected)) > 1

    return check


def features_for(spaces, **options):
    return FeatureSettings(**options).build(spaces.observations, np.random.default_rng(0))


def weights_for(size, outputs=3):
    return np.random.default_rng(0).normal(size=(size, outputs))


@pytest.mark.parametrize("observations", [PLANE, GRID, MIXED], ids=["box", "tuple", "dict"])
@pytest.mark.parametrize(
    "options",
    [
        {"kind": "polynomial", "degree": 3},
        {"kind": "rbf", "centres": 4},
        {"kind": "rbf", "centres": 3, "width": 2, "constant": False, "categories": "added"},
        {"kind": "placed-rbf", "count": 20},
        {"kind": "fourier", "order": 2},
        {"kind": "random-fourier", "count": 32, "joint": True},
        {"kind": "tiles", "tiles": 3},
        {"kind": "tiles", "tiles": 3, "joint": True, "categories": "added"},
    ],
    ids=str,
)
def test_linear_policies(agree, random_rows, observations, options):
    spaces, rng = Spaces.of(observations, THREE), np.random.default_rng(0)
    pairs = FeatureSettings(**options).build_pairs(spaces, rng)
    pairs = pairs.fitted(random_rows(spaces.observations, 20, rng))
    agree(GreedyPolicy(spaces, pairs.linear(rng.normal(size=pairs.size))))


@pytest.mark.parametrize(
    "options", [{"kind": "tabular"}, {"kind": "matrix", "matrix": weights_for(80, 5)}]
)
def test_tables(agree, options):
    spaces = Spaces.of(GRID, Labels(["keep", "repair", "replace"]))
    features = features_for(spaces, **options)
    agree(GreedyPolicy(spaces, features.linear(weights_for(features.size))))


def test_categories_with_no_numbers(agree):
    spaces = Spaces.of(gym.Tuple([Labels("abc"), Labels([0.5, 2])]), THREE)
    features = features_for(spaces, kind="polynomial")
    agree(GreedyPolicy(spaces, features.linear(weights_for(features.size))))


@pytest.mark.parametrize("kind", ["extra-trees", "boosted-trees", "svr", "network", "lasso"])
def test_fitted_regressors(agree, random_rows, kind):
    spaces, rng = Spaces.of(MIXED, THREE), np.random.default_rng(0)
    small = {"extra-trees": {"trees": 5}, "network": {"updates": 20}}.get(kind, {})
    features = FeatureSettings(kind="polynomial" if kind == "lasso" else "auto")
    regressor = RegressorSettings(kind=kind, **small).build_pairs(spaces, features, rng)
    rows, actions = random_rows(spaces.observations, 200, rng), rng.integers(3, size=200)
    function = regressor.prepare(rows, actions)(np.sin(2 * rows[:, 0] + 2 * actions), rng)
    agree(GreedyPolicy(spaces, function))


def test_constants_truncation_and_ties(agree, network):
    spaces = Spaces.of(PLANE, gym.Discrete(4))
    scores = Stack([network(spaces.observations, 3), 0.1])
    agree(GreedyPolicy(spaces, Truncated(scores, -0.2, 0.2)))


@pytest.mark.parametrize("kind", ["tabular", "tiles", "polynomial"])
def test_lower_bounds_by_stage(agree, kind):
    spaces, rng = Spaces.of(GRID, THREE), np.random.default_rng(0)
    features = features_for(
        spaces, kind=kind, **{"tiles": 1, "tilings": 2} if kind == "tiles" else {}
    )

    def stage(floor):
        roots = rng.normal(size=(3, features.size, 4)) / 4
        inverses = roots[..., 0] ** 2 if kind == "tabular" else roots @ roots.swapaxes(1, 2)
        return LowerBound(features, rng.normal(size=(features.size, 3)), 1.0, inverses, 0.5, floor)

    agree(GreedyPolicy(spaces, Staged(Clock(1, 2.0, 4), [stage(None), stage(0.0), stage(None)])))


@pytest.mark.parametrize("activation", ["tanh", "relu", "layer-norm-relu"])
@pytest.mark.parametrize(
    "actions",
    [THREE, Labels([5, 10, 40]), gym.MultiDiscrete([2, 3], start=[1, -1]), gym.MultiBinary((2, 2))],
    ids=str,
)
def test_discrete_networks(agree, network, actions, activation):
    spaces = Spaces.of(MIXED, actions)
    logits = network(spaces.observations, spaces.actions.n_actions, activation=activation)
    agree(SoftmaxPolicy(spaces, logits))


@pytest.mark.parametrize(
    "actions", [FORCES, gym.Box(-np.inf, np.inf, (2,)), gym.Box(0, 9, (2,), np.int32)], ids=str
)
def test_continuous_networks(agree, network, actions):
    spaces = Spaces.of(gym.Box(-np.inf, np.inf, (5,), np.float64), actions)
    two, four = (network(spaces.observations, outputs) for outputs in (2, 4))
    agree(GaussianPolicy(spaces, two, log_std=np.zeros(2)))
    agree(GaussianPolicy(spaces, four, squash=True))
    agree(DeterministicPolicy(spaces, two, squash=True))


def test_large_numbers_keep_their_detail(agree, network):
    spaces = Spaces.of(gym.Box(1.7e12 - 3, 1.7e12 + 3, (2,), np.float64), THREE)
    agree(GreedyPolicy(spaces, replace(network(spaces.observations, 3), shift=np.full(2, 1.7e12))))


def test_a_network_over_sparse_features(agree, network):
    spaces = Spaces.of(PLANE, THREE)
    tiles = features_for(spaces, kind="tiles", tiles=3)
    agree(GreedyPolicy(spaces, LayersOver(tiles, network(spaces.observations, 3, tiles.size))))


@pytest.mark.parametrize(("shape", "channels"), [((9, 11, 3), 3), ((2, 9, 11), 2), ((9, 11), 1)])
def test_convolutions(agree, network, shape, channels):
    spaces, rng = Spaces.of(gym.Box(0, 255, shape, np.uint8), THREE), np.random.default_rng(0)
    encoder = spaces.observations
    reader = MLP(encoder, [], [], shift=np.array(128.0), scale=np.array(1 / 128))
    kernels = [rng.normal(0, 0.3, s).astype("f4") for s in ((4, channels, 3, 3), (2, 4, 2, 2))]
    first = Convolutions(reader, kernels, [np.ones(4, "f4"), np.ones(2, "f4")], [2, 1])
    agree(GreedyPolicy(spaces, LayersOver(first, network(encoder, 3, inputs=24))))


SIMPLE = st.sampled_from([PLANE, GRID, MIXED, THREE, Labels(["a", 1]), gym.MultiDiscrete([[2, 3]])])
NESTED = st.recursive(
    SIMPLE,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(gym.Tuple)
        | st.dictionaries(st.sampled_from(["action", "a b", "_0"]), inner, min_size=1).map(gym.Dict)
    ),
    max_leaves=3,
)


@given(observations=NESTED)
def test_any_space(agree, network, observations):
    spaces = Spaces.of(observations, FORCES)
    agree(DeterministicPolicy(spaces, network(spaces.observations, 2), squash=True), count=200)


def random_masks(count):
    return np.array([[1, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]], bool)[np.arange(count) % 4]


def test_known_masks_are_built_in_and_others_are_an_input(agree):
    spaces = Spaces.of(GRID, THREE)
    policy = GreedyPolicy(spaces, Table(spaces.observations, weights_for(80)))
    policy.known_masks = KnownMasks(spaces.observations, random_masks(80))
    agree(policy)
    assert Interface(policy).mask is None
    policy.known_masks.table[7] = False
    agree(policy, masks=random_masks(COUNT))
    with pytest.raises(InvalidArgument, match="action_mask allows no action"):
        run(policy, spaces.observations.rows(), np.zeros((80, 3), bool))


@pytest.mark.parametrize("kind", ["softmax", "probabilities", "uniform", "mixture"])
def test_a_stochastic_policy_stays_stochastic(random_rows, kind):
    spaces = Spaces.of(GRID, gym.Discrete(3))
    table = Table(spaces.observations, weights_for(80).clip(min=0))
    parts = [UniformPolicy(spaces), GreedyPolicy(spaces, table), SoftmaxPolicy(spaces, table, True)]
    policy = {
        "mixture": Mixture(spaces, parts, np.array([0.1, 0.7, 0.2])),
        "softmax": SoftmaxPolicy(spaces, table, stochastic=True),
        "probabilities": ProbabilityPolicy(spaces, table),
        "uniform": UniformPolicy(spaces),
    }[kind]
    policy.known_masks = KnownMasks(spaces.observations, None)
    rows, masks = (
        random_rows(spaces.observations, COUNT, np.random.default_rng(0)),
        random_masks(COUNT),
    )
    actions, probabilities = run(policy, rows, masks)
    np.testing.assert_allclose(probabilities, policy.probabilities(rows, masks), atol=1e-12)
    taken = probabilities[np.arange(COUNT), actions]
    assert taken.min() > 0
    assert taken.mean() == pytest.approx((probabilities**2).sum(axis=1).mean(), abs=0.02)
    assert np.bincount(actions) / COUNT == pytest.approx(probabilities.mean(axis=0), abs=0.03)


@pytest.mark.parametrize("kind", ["fixed spread", "learned spread", "uniform", "mixture"])
def test_drawn_continuous_actions_have_the_same_law(network, kind):
    spaces = Spaces.of(PLANE, gym.Box(-1, 1, (2,)))
    two, four = (network(spaces.observations, outputs) for outputs in (2, 4))
    parts = [UniformPolicy(spaces), DeterministicPolicy(spaces, two)]
    policy = {
        "mixture": Mixture(spaces, parts, np.array([0.3, 0.7])),
        "fixed spread": GaussianPolicy(spaces, two, np.array([-1.0, 0.0]), stochastic=True),
        "learned spread": GaussianPolicy(spaces, four, squash=True, stochastic=True),
        "uniform": UniformPolicy(spaces),
    }[kind]
    rows = np.full((COUNT, 2), 0.3, "f4")
    own = spaces.actions.decode_batch(policy.act(rows, rng=np.random.default_rng(0)))
    [exported] = run(policy, rows)
    assert exported.mean(axis=0) == pytest.approx(own.mean(axis=0), abs=0.06)
    assert exported.std(axis=0) == pytest.approx(own.std(axis=0), rel=0.1)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("région", "west", "région is outside its space"),
        ("wheel.size", 16, "wheel.size is outside its space"),
        ("miles", np.nan, "miles is not a finite number"),
    ],
)
def test_a_bad_observation_is_an_error_and_not_an_action(network, name, value, message):
    spaces = Spaces.of(MIXED, THREE)
    policy = GreedyPolicy(spaces, network(spaces.observations, 3))
    with pytest.raises(InvalidArgument, match=message):
        session_of(policy).run(None, Interface(policy).example() | {name: np.array([value])})


@pytest.mark.parametrize(
    ("algorithm", "mdp", "options"),
    [
        ("lspi", "pendulum-balance", {"steps": 2000, "mdp_args": {"max_episode_steps": 5}}),
        ("sarsa", "MountainCar-v0", {"steps": 1000}),
        ("dqn", "CartPole-v1", {"steps": 1500, "hidden": [16]}),
        ("ppo", "Pendulum-v1", {"steps": 2048, "epochs": 1}),
    ],
)
def test_trained_policies(agree, algorithm, mdp, options):
    quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    agree(zoo_core.train(algorithm, mdp, **quiet, **options).policy)


def test_the_command_on_taxi(zoo):
    trained = zoo_core.train("value-iteration", "Taxi-v4", track=False, eval_episodes=1)
    result = zoo.json("export", trained.path, "--format onnx --out out/taxi.onnx")
    assert result["inputs"] == [{"name": "observation", "type": "int64", "shape": []}]
    session = onnxruntime.InferenceSession("out/taxi.onnx")
    [actions] = session.run(["action"], {"observation": np.arange(500)})
    assert actions.tolist() == trained.policy.predict(range(500))
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["ports"])["outputs"]
        == result["outputs"]
    )
    with pytest.raises(InvalidArgument, match="observation is outside its space"):
        session.run(None, {"observation": np.array([-1])})
    before = Path("out/taxi.onnx").read_bytes()
    assert "already exists" in zoo.refusal(
        "export", trained.path, "--format mlflow --out out/taxi.onnx"
    )
    assert Path("out/taxi.onnx").read_bytes() == before


def test_a_policy_that_cannot_be_exported_says_why(random_rows):
    spaces, rng = Spaces.of(PLANE, THREE), np.random.default_rng(0)
    own = features_for(spaces, kind=np.sin).linear(weights_for(2))
    regressor = RegressorSettings(kind="neighbours").build(
        spaces.observations, FeatureSettings(), rng
    )
    nearest = regressor.prepare(random_rows(spaces.observations, 20, rng))(weights_for(20), rng)
    for function, reason in ((own, "your own Python function"), (nearest, "nearest neighbours")):
        with pytest.raises(InputError, match=f"{reason}.* --format mlflow"):
            export(GreedyPolicy(spaces, function), "onnx", "policy.onnx")
    assert not list(Path().iterdir())
