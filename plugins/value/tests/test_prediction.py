import dataclasses
import re

import gymnasium
import numpy as np
import pytest

import zoo_core
from zoo_core import InputError, exact
from zoo_core.functions import MLP, Table
from zoo_core.policies import GaussianPolicy, ProbabilityPolicy

PREDICTORS = ["td", "gtd", "gtd2", "tdc"]


def leaning(mdp, probabilities):
    table = np.tile(probabilities, (mdp.model.n_states, 1)).astype(float)
    return ProbabilityPolicy(mdp.spaces, Table(mdp.spaces.observations, table))


def weights_of(run):
    return zoo_core.load_policy(run.path).critic.function.weights[:, 0]


def test_td_diverges_on_baird_and_says_so(zoo):
    answer = zoo("train td baird --no-track")
    assert answer.status == 1
    assert all(words in answer.out + answer.err for words in ("diverged", "use tdc or gtd2"))


def test_the_summary_gives_the_projected_bellman_error(train):
    """On Baird it starts at 8.2."""
    [finding] = train("tdc", "baird", steps=20_000).result["findings"]
    first, last = map(float, re.search(r"error went from (\S+) to (\S+),", finding).groups())
    assert first == pytest.approx(8.2, rel=0.4)
    assert last < 0.15


def test_td_is_stable_on_baird_when_the_policy_itself_acts(train):
    assert abs(weights_of(train("td", "baird", behaviour=None, steps=4000))).max() < 15


def test_td_finds_the_weights_of_the_boyan_chain(train):
    run = train("td", "boyan-chain", steps=10_000, rollout_steps=40)
    assert weights_of(run) == pytest.approx([-24, -16, -8, 0], abs=0.7)


@pytest.mark.parametrize("decay", [0, 0.7])
@pytest.mark.parametrize("algorithm", PREDICTORS)
def test_on_a_log_each_finds_the_off_policy_fixed_point(
    train, tabular, random_model, random_log, algorithm, decay
):
    mdp, probabilities = tabular(random_model(0, ends=True)), np.array([0.6, 0.3, 0.1])
    features, log = np.random.default_rng(0).normal(size=(6, 3)), random_log(mdp, 1500)
    steps = dataclasses.replace(log.transitions, propensities=np.full(len(log), 1 / 3))
    matrix, vector, trace = np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    for t in range(len(steps)):
        here, ahead = features[steps.observations[t, 0]], features[steps.next_observations[t, 0]]
        trace = 3 * probabilities[steps.actions[t]] * (0.8 * decay * trace + here)
        matrix += np.outer(trace, here - 0.8 * ahead * ~steps.terminated[t])
        vector += trace * steps.rewards[t]
        trace *= ~steps.ended[t]
    options = {
        "features": {"kind": "matrix", "matrix": features},
        "policy": leaning(mdp, probabilities),
    }
    options |= {"gamma": 0.8, "trace_decay": decay, "learning_rate": 0.02, "holdout": 0}
    options |= {} if algorithm == "td" else {"correction_rate": 0.02}
    options |= {"learning_rate": 0.3, "correction_rate": 0.0005} if algorithm == "gtd" else {}
    run = train(algorithm, dataset=zoo_core.Dataset(steps, mdp.spaces), iterations=400, **options)
    assert weights_of(run) == pytest.approx(np.linalg.solve(matrix, vector), abs=0.03)


def test_online_importance_ratios_give_the_values_of_the_policy_that_does_not_act(
    train, tabular, random_model
):
    mdp = tabular(random_model(1, masks=True))
    policy, uniform = leaning(mdp, [0.9, 0.09, 0.01]), leaning(mdp, [1, 1, 1])
    options = {"gamma": 0.7, "steps": 16_000, "rollout_steps": 50}
    run = train("td", mdp, policy=policy, behaviour="uniform", **options)
    own, others = (exact.state_values(mdp.model, mdp.table(p), 0.7) for p in (policy, uniform))
    assert run.scores["value_error"] < np.sqrt(np.mean((own - others) ** 2)) / 3


class PaysTheAction(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action[0]), True, False, {}


def test_continuous_actions_are_weighted_by_their_densities(train):
    spaces = zoo_core.load_mdp(PaysTheAction).spaces

    def gaussian(mean):
        layer = MLP(spaces.observations, [np.zeros((1, 1))], [np.array([mean])])
        return GaussianPolicy(spaces, layer, np.zeros(1), stochastic=True)

    options = {"policy": gaussian(0.5), "behaviour": gaussian(0.0), "learning_rate": 0.01}
    run = train("td", PaysTheAction, steps=4000, rollout_steps=20, **options)
    assert zoo_core.load_policy(run.path).critic.v(np.zeros((1, 1), int)) == pytest.approx(0.5, 0.3)


def test_prediction_continues_from_saved_weights_and_from_nothing_else(train):
    first = train("td", "boyan-chain", steps=2000)
    second = train("tdc", "boyan-chain", steps=8, init=first.path, learning_rate=1e-6)
    assert weights_of(second) == pytest.approx(weights_of(first), abs=1e-3)
    with pytest.raises(InputError, match="policy=RUN"):
        train("td", "boyan-chain", init=train("value-iteration", "boyan-chain").path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set initial_weights=[1,2]", "2 numbers, for 8 features"),
        ("--set policy=behaviour --set behaviour=target", "never takes some actions"),
        ("--set policy=targte", "Did you mean 'target'"),
    ],
)
def test_bad_settings_are_refused(zoo, options, message):
    assert message in zoo.refusal("train td baird", options)


def test_a_log_must_say_who_acted(train, tabular, random_model, random_log):
    mdp = tabular(random_model(0))
    log, certain = random_log(mdp, 50), leaning(mdp, [1, 0, 0])
    with pytest.raises(InputError, match="--propensity"):
        train("td", dataset=log)
    with pytest.raises(InputError, match="Name the policy that acted"):
        train("td", dataset=log, policy=certain, behaviour=certain)
