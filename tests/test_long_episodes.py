"""Episodes that are very long, in a checkpoint and in evaluation."""

import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
from tests.support import QUIET, QLearner, Stub, Walk
from zoo_core.envs import rollouts
from zoo_core.plugin import Budget
from zoo_core.policies import UniformPolicy
from zoo_core.runs import evaluation
from zoo_core.spaces import Labels
from zoo_core.storage.parts import restore


class Scribbling(Stub):
    """It overwrites the array that it is given."""

    def step(self, action):
        reward = float(action in ("a", -1)) if np.isscalar(action) else float(action.sum())
        if isinstance(action, np.ndarray):
            action[...] = 0
        return self.observe(), reward, False, False, {}


@pytest.mark.parametrize("as_lists", [False, True], ids=["today", "version 1"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (2, 3)),
        spaces.Box(-1, 1, ()),
        spaces.MultiBinary(3),
        spaces.Discrete(3, start=-1),
        Labels(["a", "b"]),
    ],
)
def test_an_episode_is_stored_as_an_array_and_replayed(space, as_lists, caplog):
    mdp = zoo_core.load_mdp(lambda: Scribbling(spaces.Discrete(9), space))
    one, other = (zoo_core.OnlineSource(mdp, np.random.default_rng(s), 1, Budget()) for s in (0, 1))
    one.collect(lambda rows, masks: mdp.spaces.actions.sample(1, np.random.default_rng(1)), 30)
    state = one.state()
    [position] = state["episodes"]
    if not isinstance(space, Labels):
        assert position["actions"].nbytes == 30 * space.sample().nbytes
    if as_lists:
        position["actions"] = np.asarray(position["actions"]).tolist()
        state = {key: state[key] for key in ("steps", "iterations", "known_masks", "_rng")}
    restore(other, state | {"episodes": [position]})
    assert other.state()["episodes"][0]["total"] == position["total"]
    assert not caplog.text


def test_evaluation_is_cut_under_a_huge_step_limit_and_says_so(monkeypatch):
    monkeypatch.setattr(rollouts, "WAVE_STEPS", 3000)
    run = zoo_core.train(QLearner, Walk, mdp_args={"max_episode_steps": 10**9}, steps=100, **QUIET)
    assert "2 episodes did not end and got cut at 1,500 steps" in str(run)


@pytest.mark.parametrize(("length", "limit", "cut"), [(None, 99, 2), (50, 99, 0), (None, 50, 0)])
def test_an_end_at_the_last_step_of_an_evaluation_is_no_cut(length, limit, cut):
    pair = spaces.Discrete(1), spaces.Discrete(1)
    mdp = zoo_core.load_mdp(lambda: Stub(*pair, length), {"max_episode_steps": limit})
    played = evaluation.play(UniformPolicy(mdp.spaces), mdp, np.random.default_rng(0), 2, (), 100)
    assert (played.lengths.tolist(), played.cut) == ([50, 50], cut)
