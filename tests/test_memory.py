"""Policies with memory, from training to every place that uses them."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, vector

import zoo_core
from tests.support import QUIET, policy_bytes

SMALL = {"memory": "gru", "memory_size": 12, "hidden": [16, 16], "sequence_steps": 8}
QUICK = SMALL | {"n_envs": 8, "rollout_steps": 16, "batch_size": 64, "learning_rate": 0.01}
STEPS = 4


class Cue(gymnasium.Env):
    """The first observation names a door. At the last step, that one pays 1.

    It may be locked then, and the next one pays instead. Without memory, at most a half is earned.
    """

    observation_space = spaces.Dict(cue=spaces.Discrete(4), time=spaces.Box(0, STEPS, (1,)))
    action_space = spaces.Discrete(3)

    def observe(self):
        self.mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        seen = {"cue": 3 if self.time else self.cue, "time": np.float32([self.time])}
        return seen, {"action_mask": self.mask}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(3))
        return self.observe()

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.time += 1
        right = action == (self.cue + 1 - self.mask[self.cue]) % 3
        seen, info = self.observe()
        return seen, float(right and self.time == STEPS), self.time == STEPS, False, info


class Echo(gymnasium.Env):
    """Costs the squared distance from the number before the last. Without memory, 1 an episode."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = [np.zeros(1, "f4"), self.np_random.uniform(-1, 1, 1).astype("f4")]
        return self.seen[-1], {}

    def step(self, action):
        reward = -float(np.square(action - self.seen[-2]).sum())
        self.seen.append(self.np_random.uniform(-1, 1, 1).astype("f4"))
        return self.seen[-1], reward, False, len(self.seen) == 6, {}


def cues(num_envs, mode="NextStep"):
    """In a wrapper, so that each reset takes a round."""
    return vector.VectorWrapper(vector.SyncVectorEnv([Cue] * num_envs, autoreset_mode=mode))


CUE = f"{__file__}:Cue"


@pytest.fixture
def run(trained, zoo):
    assert zoo("trust", trained.path).status == 0
    return trained


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"out": tmp_path_factory.mktemp("memory") / "run", "track": False}
    return zoo_core.train("ppo", CUE, steps=16_000, **QUICK, **options)


def episode(policy, seed):
    env, total = Cue(), 0.0
    observation, info = env.reset(seed=seed)
    policy.reset()
    for _ in range(STEPS):
        observation, reward, *_, info = env.step(policy(observation, info["action_mask"]))
        total += reward
    return total


def test_memory_masks_and_a_dict_together(run):
    assert run.return_mean == 1
    assert zoo_core.evaluate(run, episodes=25)["return_mean"] == 1
    policy = run.policy
    assert [episode(policy, seed) for seed in range(20)] == [1] * 20
    without = zoo_core.train(
        "ppo", CUE, steps=8000, **QUICK | QUIET | {"memory": None, "eval_episodes": 200}
    )
    assert without.return_mean < 0.6


def test_action_values_over_a_memory_learn_and_are_continued():
    options = QUICK | QUIET | {"eval_episodes": 30}
    run = zoo_core.train("pqn", CUE, steps=8000, **options)
    again = zoo_core.train("pqn", CUE, init=run, iterations=1, **options | {"learning_rate": 1e-6})
    assert run.return_mean == again.return_mean == 1


def test_continuous_actions():
    options = QUICK | QUIET | {"eval_episodes": 50, "gamma": 0.5}
    assert zoo_core.train("ppo", Echo, steps=12_000, **options).return_mean > -0.15


def test_the_diagnosis_reads_the_critic_through_the_memory(run):
    found = run.result["diagnosis"]
    assert found["earned"] == pytest.approx(0.99**3)
    assert found["believed"] == pytest.approx(found["earned"], abs=0.1)
    assert found["residual_on_policy"] < 0.1
    assert not found["flags"]


def test_a_call_carries_the_memory_and_a_batch_passes_it(run):
    policy, rng = run.policy, np.random.default_rng(0)
    seen = [
        {"cue": int(cue), "time": np.float32([t])} for t, cue in enumerate(rng.integers(4, size=4))
    ]
    seen += [{"cue": 3, "time": np.float32([3])}, {"cue": 2, "time": np.float32([0])}]
    masks, memory, actions = [[1, 1, 1]] * 2, policy.initial_memory(2), []
    for pair in zip(seen, seen[::-1], strict=True):
        chosen, memory = policy.predict(pair, masks, memory=memory)
        actions.append(chosen)
    for column, order in enumerate((seen, seen[::-1])):
        policy.reset()
        assert [policy(each, masks[0]) for each in order] == [pair[column] for pair in actions]
    with pytest.raises(zoo_core.InputError, match=r"has memory.*pass policy.predict a memory"):
        policy.predict(seen[:2], masks)
    with pytest.raises(zoo_core.InputError, match=r"initial_memory\(2\)"):
        policy.predict(seen[:2], masks, memory=memory[:1])


def test_a_policy_without_memory_takes_the_same_calls():
    policy = zoo_core.train("ppo", "CartPole-v1", steps=64, **QUIET).policy
    policy.reset()
    actions, memory = policy.predict(np.zeros((2, 4)), memory=policy.initial_memory(2))
    assert (actions, memory.shape) == (policy.predict(np.zeros((2, 4))), (2, 0))


def test_play_collect_and_report(run, zoo):
    played = zoo.json("play", run.path, "--text --episodes 5")["episodes"]
    assert [each["return"] for each in played] == [1] * 5
    zoo.json(["collect", CUE, "--policy", str(run.path)], "--episodes 40 --out greedy.parquet")
    assert zoo_core.load_dataset("greedy.parquet").returns(1.0).tolist() == [1] * 40
    zoo.json(
        ["collect", CUE, "--policy", str(run.path)],
        "--episodes 300 --epsilon 0.5 --out log.parquet",
    )
    steps = zoo_core.load_dataset("log.parquet").transitions[3::4]
    assert steps.propensities == pytest.approx(np.where(steps.rewards, 0.75, 0.25))
    assert zoo("report", run.path, "--out report.html").status == 0
    for words in (
        ["predict", run.path, "log.parquet"],
        ["eval", run.path, "--dataset log.parquet"],
    ):
        assert "has memory" in zoo.refusal(*words)


def test_onnx_and_mlflow_have_the_memory_as_an_input_and_an_output(run, zoo):
    import onnxruntime

    from zoo_deploy.ports import Interface

    about = zoo.json("export", run.path, "--format onnx --out policy.onnx")
    assert about["inputs"][-1] == {"name": "memory", "type": "float32", "shape": [12]}
    session, interface = onnxruntime.InferenceSession("policy.onnx"), Interface(run.policy)
    policy, rng = run.policy, np.random.default_rng(0)
    own = exported = served = policy.initial_memory(30)
    for time in range(STEPS):
        seen = {"cue": rng.integers(4, size=30), "time": np.full((30, 1), time, "f4")}
        masks = np.arange(3) != rng.integers(3, size=(30, 1))
        actions, own = policy.predict(seen, masks, memory=own)
        inputs = seen | {"action_mask": masks}
        chosen, exported = session.run(["action", "next_memory"], inputs | {"memory": exported})
        outputs = interface.act(inputs | {"memory": served})
        served = outputs["next_memory"]
        assert chosen.tolist() == outputs["action"].tolist() == actions
        np.testing.assert_allclose([exported, served], [own, own], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "mdp"),
    [("ppo", CUE), ("ppo", f"{__file__}:cues"), ("ppo", "chain-walk"), ("pqn", f"{__file__}:cues")],
)
def test_a_run_resumes_exactly_from_within_its_episodes(name, mdp):
    options = QUICK | {"rollout_steps": 7, "anneal": False, "track": False, "eval_episodes": 4}
    options |= {"exploration_share": 0} if name == "pqn" else {}
    whole = zoo_core.train(name, mdp, iterations=6, **options)
    part = zoo_core.train(name, mdp, iterations=3, **options)
    part = zoo_core.resume(part, iterations=6)
    assert policy_bytes(part) == policy_bytes(whole)
    assert part.result["diagnosis"] == whole.result["diagnosis"]
    assert part.result.get("value") is None


def test_init_takes_the_weights_or_imitates_a_policy_without_memory(run):
    again = zoo_core.train(
        "ppo", CUE, init=run, iterations=1, **QUICK | QUIET | {"learning_rate": 1e-6}
    )
    assert again.return_mean == 1
    with pytest.raises(zoo_core.InputError, match="its own memory_size"):
        zoo_core.train("ppo", CUE, init=run, **QUICK | QUIET | {"memory_size": 5})
    teacher = zoo_core.train("value-iteration", "FrozenLake-v1", **QUIET)
    options = QUICK | QUIET | {"learning_rate": 1e-6, "eval_episodes": 100}
    assert (
        zoo_core.train("ppo", "FrozenLake-v1", init=teacher, steps=6000, **options).return_mean
        > 0.5
    )


def test_what_cannot_use_it_says_so(run, zoo):
    for name in ("dqn", "trpo", "lspi"):
        message = zoo.refusal("train", name, "CartPole-v1 --set memory=gru")
        assert f"{name} cannot give its policy a memory. Installed algorithms that can: " in message
        assert all(each in message for each in ("ppo", "pqn"))
    for name in ("dqn", "ppo"):
        assert "has memory" in zoo.refusal(["train", name, CUE, "--init", str(run.path)])
    assert not Path("runs").exists()
    assert json.loads((run.path / "run.json").read_text())["config"]["settings"]["memory"] == "gru"
