import dataclasses

import gymnasium
import numpy as np
import pytest
import torch

import zoo_core
from zoo_core import InputError
from zoo_core.errors import Diverged
from zoo_core.model import Model
from zoo_neural.losses import greedy_values

SMALL = {"hidden": [32], "learning_rate": 0.01, "target_interval": 32, "updates": 64}


def test_targets_by_hand():
    target, online = torch.tensor([[1.0, 2, 9]]), torch.tensor([[5.0, 4, 6]])
    masks = torch.tensor([[True, True, False]])
    values = [greedy_values(target, q, m)[0] for q in (target, online) for m in (None, masks)]
    assert values == [9, 2, 9, 1]


@pytest.mark.parametrize(
    ("unit", "options"),
    [(1, {}), (1e-6, {"double": False}), (1e6, {"dueling": False, "huber_threshold": 1})],
)
def test_it_finds_the_best_allowed_values_in_any_unit(
    train, tabular, ring, learned_q, optimal_q, unit, options
):
    mdp = tabular(dataclasses.replace(ring, reward=ring.reward * unit))
    options = SMALL | options | {"rollout_steps": 50, "n_step": 1, "epsilon": 1}
    q = learned_q(train("dqn", mdp, steps=1000, gamma=0.7, **options)) / unit
    assert q[ring.masks] == pytest.approx(optimal_q(ring, 0.7)[ring.masks], abs=0.02)


def test_n_step_returns_carry_a_reward_further(train, tabular, learned_q):
    """With no copy to the target network, a reward reaches back n steps and no more."""
    p, r = np.eye(6)[np.minimum(np.arange(6) + 1, 5), None], 1.0 * (np.arange(6) == 4)[:, None]
    mdp = tabular(Model.from_arrays(p, r, np.eye(6)[0], np.arange(6) == 5))
    options = SMALL | {"hidden": [], "target_interval": 10**6, "rollout_steps": 50, "gamma": 0.5}
    q = learned_q(train("dqn", mdp, steps=600, n_step=3, buffer_size=100, **options))
    assert q[:5, 0] == pytest.approx([0, 0, 0.25, 0.5, 1], abs=0.02)


def test_a_rare_large_cost_counts_in_full(train, tabular, random_log, learned_q):
    """One action pays 1 but costs 100 now and then. A Huber loss would prefer it."""
    probabilities, rewards = np.array([0.97, 0.03, 1]), np.array([1.0, -100, 0])
    model = Model(
        1, 2, np.array([0, 0, 1]), probabilities, np.zeros(3, int), rewards, np.ones(3), np.ones(1)
    )
    log = random_log(tabular(model), 1500)
    mean = log.transitions.rewards[log.transitions.actions == 0].mean()
    q = learned_q(train("dqn", dataset=log, iterations=20, holdout=0, **SMALL))
    assert q[0] == pytest.approx([mean, 0], abs=0.6)


def test_torch_and_the_kernels_learn_the_same(train, tabular, ring, learned_q):
    options = SMALL | {"steps": 100, "rollout_steps": 50, "updates": 10, "target_interval": 4}
    runs = [train("dqn", tabular(ring), compiled=choice, **options) for choice in (True, False)]
    assert learned_q(runs[0]) == pytest.approx(learned_q(runs[1]), abs=1e-3)


class Lamps(gymnasium.Env):
    """Say which half of the picture is lit."""

    observation_space = gymnasium.spaces.Box(0, 255, (10, 10, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = self.np_random.integers(2)
        self.picture = self.np_random.integers(100, size=(10, 10, 3), dtype=np.uint8)
        self.picture[5 * self.lit : 5 * self.lit + 5] += 150
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.lit), True, False, {}


def test_it_learns_from_pictures_with_convolutions(train):
    options = {"hidden": [16], "rollout_steps": 40, "updates": 15, "batch_size": 16}
    run = train("dqn", Lamps, steps=200, eval_episodes=30, **options)
    assert zoo_core.load_policy(run.path).scores.first.kind == "convolutions"
    assert run.result["return_mean"] == 1


def test_values_from_a_log_are_refined_online(train, tabular, ring, random_log, learned_q):
    mdp = tabular(dataclasses.replace(ring, reward=ring.reward * 1000))
    offline = train("dqn", mdp, dataset=random_log(mdp, 200), iterations=5, holdout=0, **SMALL)
    online = train("dqn", mdp, init=offline.path, steps=50, **SMALL | {"learning_rate": 1e-9})
    assert learned_q(online) == pytest.approx(learned_q(offline), rel=1e-3)


def test_a_table_guides_online_and_is_refused_on_a_log(train, tabular, ring, random_log, draws):
    mdp = tabular(ring)
    best = train("value-iteration", mdp)
    run = train("dqn", mdp, init=best.path, steps=100, listeners=[draws], **SMALL)
    [batch], guide = draws.batches, zoo_core.load_policy(best.path)
    assert np.mean(guide.act(batch.observations, batch.masks) == batch.actions) > 0.75
    assert zoo_core.load_policy(run.path).scores.kind == "mlp"
    assert "learned anew" in run.result["findings"][0]
    with pytest.raises(InputError, match="same hidden layers"):
        train("dqn", dataset=random_log(mdp, 20), init=best.path)
    with pytest.raises(InputError, match="n_step must be 1"):
        train("dqn", dataset=random_log(mdp, 20), n_step=3)


def test_divergence_is_named(train, tabular, ring):
    with pytest.raises(Diverged, match="smaller learning_rate"):
        train("dqn", tabular(ring), steps=3000, gamma=0.5, learning_rate=1e5)


def test_the_cost_of_exploring_is_not_charged_to_earlier_steps(train, tabular, learned_q):
    """One action pays 1 and the other costs 30. Exploring takes the second half of the time."""
    mdp = tabular(Model.from_arrays(np.ones((1, 2, 1)), np.array([[1.0, -30]])))
    q = learned_q(train("dqn", mdp, steps=2000, gamma=0.5, epsilon=1, rollout_steps=50, **SMALL))
    assert q[0] == pytest.approx([2, -29], abs=0.3)


@pytest.mark.parametrize(
    ("pays", "min_rewards", "last"), [(0, 20, 1), (0, 0, 0.02), (-1, 20, 0.02), (-1, 400, 0.625)]
)
def test_epsilon_waits_for_rewards(train, tabular, pays, min_rewards, last):
    """The last rollout follows 150 steps, of which all pay or none."""
    mdp = tabular(Model.from_arrays(np.ones((1, 2, 1)), np.full((1, 2), float(pays))))
    run = train("dqn", mdp, steps=200, rollout_steps=50, min_rewards=min_rewards, **SMALL)
    assert [row["epsilon"] for row in run.metrics() if "epsilon" in row][-1] == pytest.approx(last)
