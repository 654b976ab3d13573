"""What every problem shares: its name, its arguments and its Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from zoo_core import InputError, load_mdp
from zoo_core.registry import OFFERS
from zoo_problems import drawing
from zoo_problems.plugin import PROBLEMS

IDS = (
    "ChainWalk RandomWalk BoyanChain Baird Plateau Garnet Gridworld Inventory IcuSepsis "
    "PendulumBalance CarOnTheHill MountainCar"
)


def make(name, **arguments):
    return gymnasium.make(f"zoo_problems.envs:zoo/{name}-v0", **arguments)


def test_the_catalogue_names_every_problem():
    assert {problem.name for problem in PROBLEMS} == set(OFFERS["problems"]["MDP"].split())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", IDS.split())
def test_gymnasiums_checker_has_no_complaint(name):
    check_env(make(name).unwrapped)


def test_gymnasium_passes_arguments_and_keeps_the_step_limit():
    env = make("ChainWalk", states=20)
    assert env.observation_space.n == 20
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(100)] == [False] * 99 + [True]


@pytest.mark.parametrize(
    ("name", "arguments", "rightwards", "steps"),
    [
        ("Gridworld", {"slip": 0}, 1, 1),
        ("PendulumBalance", {}, 0, 3),
        ("CarOnTheHill", {}, 1, 3),
        ("MountainCar", {}, 2, 12),
    ],
)
def test_the_picture_follows_the_agent(name, arguments, rightwards, steps):
    def agent():
        return np.argwhere((env.render() == drawing.AGENT).all(axis=2)).mean(axis=0)

    env = make(name, render_mode="rgb_array", **arguments)
    env.reset(seed=1)
    before = agent()
    for _ in range(steps):
        env.step(rightwards)
    assert agent()[1] > before[1] + 2


@pytest.mark.parametrize("keyword", ["target", "problem"])
def test_no_argument_of_an_environment_names_code(keyword, tmp_path):
    with pytest.raises(InputError):
        load_mdp("zoo_problems.envs:zoo/Baird-v0", {keyword: "os:mkdir", "path": "made"})
    assert not (tmp_path / "made").exists()


def test_an_unknown_action_or_render_mode_is_refused():
    with pytest.raises(InputError, match="only 'rgb_array'"):
        load_mdp("mountain-car").make_env("ansi")
    env = make("MountainCar")
    env.reset()
    with pytest.raises(InputError, match="action is 3"):
        env.step(3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("chain-walk --mdp-arg states=1", "states is 1: it should be greater than or equal to 2"),
        ("chain-walk --mdp-arg states=2.5", "states is 2.5: it should be a valid integer"),
        ("chain-walk --mdp-arg states=true", "states needs a number"),
        ("chain-walk --mdp-arg state=5", "Did you mean 'states'?"),
        ("chain-walk --mdp-arg success=nan", "success is nan"),
        ("chain-walk --mdp-arg rewarded=4", "the states are 0 to 3"),
        ("boyan-chain --mdp-arg states=12", "5, 9, 13"),
        ("baird --mdp-arg states=12", "has no argument 'states'"),
        ("plateau --mdp-arg share=1", "share is 1"),
        ("garnet --mdp-arg successors=51", "only 50 states"),
        ("garnet --mdp-arg states=10000000 --mdp-arg actions=100000", "GB of memory"),
        ("inventory --mdp-arg capacity=100000", "GB of memory"),
        ("inventory --mdp-arg demand=0", "demand is 0"),
        ("gridworld --mdp-arg layout=room", "Give one of small, cliff, rooms"),
        ("gridworld --mdp-arg layout=S../.G", "Row 2 of layout has 2 cells, not 3"),
        ("gridworld --mdp-arg layout=..G", "no start"),
        ("pendulum-balance --mdp-arg noise=-1", "noise is -1"),
    ],
)
def test_a_bad_argument_is_named(zoo, words, message):
    assert message in zoo.refusal("info", words)


def features_of(name, **arguments):
    approx = pytest.importorskip("zoo_approx.feature_settings")
    mdp = load_mdp(name, arguments)
    settings = approx.FeatureSettings(**mdp.preset("lspi")["features"])
    return settings.build(mdp.spaces.observations, np.random.default_rng(0))


def test_the_pendulums_preset_is_the_papers_basis():
    state = np.array([[0.3, -0.7]])
    centres = [(angle, speed) for angle in (-np.pi / 4, 0, np.pi / 4) for speed in (-1, 0, 1)]
    bumps = np.exp(-((state - centres) ** 2).sum(axis=1) / 2)
    assert features_of("pendulum-balance")(state)[0] == pytest.approx([1, *bumps])


@pytest.mark.parametrize(("states", "degree"), [(4, 2), (20, 4)])
def test_the_chains_preset_spans_the_papers_polynomials(states, degree):
    features = features_of("chain-walk", states=states)(np.arange(states)[:, None])
    powers = np.vander(np.linspace(0, 1, states), degree + 1)
    assert features.shape[1] == np.linalg.matrix_rank(np.hstack([features, powers])) == degree + 1


@pytest.mark.parametrize("name", ["baird", "boyan-chain", "garnet"])
def test_a_matrix_preset_arrives_unchanged(name):
    matrix = load_mdp(name).features
    assert np.array_equal(features_of(name)(np.arange(len(matrix))[:, None]), matrix)


def test_info_shows_arguments_and_policies(zoo):
    info = zoo.json("info plateau")
    assert (info["arguments"], info["policies"]) == ({"share": 0.9}, ["start"])
