import numpy as np
import pytest

from zoo_core import InputError, train
from zoo_core.errors import Diverged
from zoo_core.storage import pack

SMALL = {"hidden": [32], "batch_size": 64, "iterations": 8, "learning_rate": 0.01}
FORMS = [
    *((name, sort) for name in ("bc", "cql", "iql") for sort in ("labels", "doses")),
    ("td3-bc", "doses"),
]
PROBES = np.array([[1e9 - 1e5], [1e9 + 1e5]])


@pytest.fixture(scope="module")
def logs(bandit_log):
    """Contexts near 1e9 and costs near 5e6. The best action rises with the context."""
    rng = np.random.default_rng(0)
    signs = rng.uniform(-1, 1, 3000)
    contexts, doses = 1e9 + 2e5 * signs, rng.uniform(0, 10, 3000)
    labels = (rng.random(3000) < 0.3).astype(int)
    return {
        "labels": bandit_log(contexts, labels, -5e6 + 1e3 * labels * np.sign(signs)),
        "doses": bandit_log(contexts, doses, -5e6 - 1e3 * (doses - 5 - 4 * signs) ** 2),
    }


@pytest.mark.parametrize("name", ["cql", "iql"])
def test_a_minority_action_is_taken_where_it_is_better(logs, learn, name):
    learner = learn(name, logs["labels"], **SMALL)
    assert learner.policy.predict(PROBES) == ["keep", "replace"]
    assert learner.critic.v(PROBES) == pytest.approx([-5e6, -5e6 + 1e3], abs=300)


@pytest.mark.parametrize("name", ["cql", "iql", "td3-bc"])
def test_doses_move_from_the_logs_mean_towards_the_best(logs, learn, name):
    learner = learn(name, logs["doses"], **SMALL)
    low, high = np.ravel(learner.policy.predict(PROBES))
    assert 2 < low < 4.4
    assert 5.6 < high < 8
    assert learner.critic.v(PROBES) == pytest.approx(-5e6, abs=1e4)


def test_bc_learns_the_logged_distribution_and_takes_its_mode(logs, learn):
    labels, doses = (learn("bc", logs[sort], **SMALL).policy for sort in ("labels", "doses"))
    assert labels.predict(PROBES) == ["keep", "keep"]
    assert labels.sampling().probabilities(PROBES)[:, 1] == pytest.approx(0.3, abs=0.06)
    assert np.ravel(doses.predict(PROBES)) == pytest.approx(5, abs=0.5)
    assert np.exp(doses.log_std) == pytest.approx(3**-0.5, abs=0.05)


@pytest.mark.parametrize("name", ["cql", "iql", "td3-bc", "rebrac"])
def test_a_trend_in_a_narrow_log_is_not_followed_out_of_it(bandit_log, learn, name):
    rng = np.random.default_rng(0)
    doses = rng.uniform(2, 3, 2000)
    log = bandit_log(rng.normal(size=2000), doses, doses)
    assert 2.4 < learn(name, log, **SMALL).policy([0.0]) < 3.3


def test_without_its_penalty_cql_follows_that_trend(bandit_log, learn):
    rng = np.random.default_rng(0)
    doses = rng.uniform(2, 3, 2000)
    log = bandit_log(rng.normal(size=2000), doses, doses)
    assert learn("cql", log, conservatism=0, anchor=0, **SMALL).policy([0.0]) > 6


@pytest.mark.parametrize("name", ["cql", "iql"])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_endless_costs_do_not_make_an_unlogged_action_look_good(table_log, learn, name, gamma):
    log = table_log([(0, 1, -7, 1), (1, 2, -7, 0)] * 50, 2, 4)
    assert learn(name, log, gamma, **SMALL | {"iterations": 2}).policy.predict([0, 1]) == [1, 2]


@pytest.mark.parametrize(
    ("name", "settings"), [("cql", {"conservatism": 0}), ("iql", {"expectile": 0.99})]
)
def test_values_approach_the_optimum_of_a_deterministic_chain(table_log, learn, name, settings):
    rows = [(0, 0, 1, None), (0, 1, 0, 1), (1, 0, 0, 0), (1, 1, 2, 1)]
    learner = learn(name, table_log(rows * 25, 2, 2), 0.5, **SMALL, **settings)
    values = learner.critic.action_values(np.arange(2)[:, None])
    assert values == pytest.approx(np.array([[1, 2], [1, 4]]), abs=0.1)


@pytest.mark.parametrize("name", ["cql", "pevi"])
def test_a_forbidden_action_adds_nothing_to_a_target(table_log, learn, name):
    rows = [(0, 0, 0, 1), (0, 1, 2, None), (1, 0, 0, None), (1, 1, 9, None)] * 25
    masks, next_masks = np.ones((2, 100, 2), bool)
    next_masks[::4, 1] = False
    log = table_log(rows, 2, 2, masks=masks, next_masks=next_masks)
    assert learn(name, log, **SMALL if name == "cql" else {}).policy.act(np.array([[0]])) == 1


def weights_of(tree):
    if isinstance(tree, dict):
        found = [value for key, value in tree.items() if key in ("weights", "biases")]
        return [*(w for each in found for w in each), *weights_of(list(tree.values()))]
    return [w for item in tree for w in weights_of(item)] if isinstance(tree, list) else []


@pytest.mark.parametrize(("name", "sort"), FORMS)
def test_torch_and_the_compiled_path_reach_the_same_weights(logs, learn, name, sort):
    settings = {"hidden": [8, 8], "activation": "tanh", "updates": 10, "iterations": 2}
    runs = [learn(name, logs[sort], compiled=compiled, **settings) for compiled in (True, False)]
    compiled, defined = (weights_of(pack([run.policy, run.critic])) for run in runs)
    assert len(compiled) >= 6
    for one, other in zip(compiled, defined, strict=True):
        assert one == pytest.approx(other, abs=2e-3 * float(abs(other).max()))


@pytest.mark.parametrize(("name", "sort"), FORMS)
def test_init_takes_over_another_familys_policy_and_values(logs, learn, name, sort):
    log = logs[sort]
    teacher = learn("pevi", log) if sort == "labels" else learn("td3-bc", log, **SMALL)
    policy = teacher.policy
    policy.critic = teacher.critic
    pupil = learn(name, log, **SMALL | {"iterations": 1, "updates": 1})
    pupil.start_from(policy)
    assert pupil.policy.act(PROBES) == pytest.approx(policy.act(PROBES), abs=0.1)
    if pupil.critic is not None:
        assert pupil.critic.v(PROBES) == pytest.approx(
            policy.critic.v(PROBES), abs=pupil.scale.unit / 2
        )


def test_a_critic_that_blows_up_is_named(logs):
    with pytest.raises(Diverged, match="learning_rate"):
        train(
            "cql",
            dataset=logs["labels"],
            hidden=[16, 16],
            learning_rate=1000,
            gamma=0.9,
            track=False,
        )


def test_an_update_beyond_memory_is_refused(logs, learn):
    with pytest.raises(InputError, match="GB of memory"):
        learn("cql", logs["doses"], batch_size=10**6, action_samples=1000)
