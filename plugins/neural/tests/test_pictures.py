"""Pictures within a Dict, and convolutions that an actor and a critic share."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import Env, spaces

import zoo_core
from zoo_core.spaces import Encoder
from zoo_core.storage import pack, unpack
from zoo_deploy.exporting import export
from zoo_neural.agent import Agent
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.sharing import SharedCritic

QUIET = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 100}
SEEN = spaces.Dict(
    side=spaces.Discrete(2),
    camera=spaces.Box(0, 255, (5, 6, 2), np.uint8),
    speed=spaces.Box(-np.inf, np.inf, (2,)),
    more=spaces.Tuple([spaces.Box(0, 9, (4, 4), np.uint8), spaces.Box(-np.inf, np.inf, (1, 3, 3))]),
    action_mask=spaces.Box(0, 1, (1, 2), np.uint8),
)


class Spot(Env):
    """Say which channel has the spot, for 1; but on side 1 take the last action, for 2."""

    observation_space = spaces.Dict(camera=SEEN["camera"], side=SEEN["side"])
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        row, column, self.channel, side = self.np_random.integers([5, 6, 2, 2])
        self.seen = {"camera": np.zeros((5, 6, 2), np.uint8), "side": side}
        self.seen["camera"][row, column, self.channel] = 7
        return self.seen, {}

    def step(self, action):
        side = self.seen["side"]
        reward = 2.0 * (action == 2) if side else float(action == self.channel)
        return self.seen, reward, True, False, {}


def samples(count):
    SEEN.seed(0)
    return np.concatenate([Encoder(SEEN).encode(SEEN.sample()) for _ in range(count)])


def test_each_picture_is_scaled_and_convolved_as_if_it_were_alone(rng):
    encoder, rows = Encoder(SEEN), samples(50)
    rows[:, 1:61:2] //= 50  # One channel of the camera uses little of its range.
    inputs, alone = Inputs(encoder), Inputs(Encoder(SEEN["camera"]))
    for each, seen in ((inputs, rows), (alone, rows[:, 1:61])):
        each.observe(seen[:20])
        each.observe(seen[20:])
        each.refresh()
    assert np.array_equal(inputs(rows)[:, :60], alone(rows[:, 1:61]))
    np.testing.assert_allclose(inputs(rows)[:, 60:62].std(axis=0), 1, rtol=1e-4)
    trunk = Network(NetworkSettings(), inputs, 2, rng).trunk
    camera = torch.tensor(inputs(rows)[:, :60]).reshape(50, 5, 6, 2).permute(0, 3, 1, 2)
    units = trunk(torch.tensor(inputs(rows))).detach().numpy()
    assert units.shape[1] == 16 * (3 * 4 + 2 * 2 + 1) + 2 + 2 + 2
    expected = trunk.module.stacks[0](camera).flatten(1).detach()
    np.testing.assert_allclose(units[:, :192], expected, atol=1e-5)
    assert np.array_equal(units[:, -2:].argmax(axis=1), rows[:, 0])


@pytest.mark.parametrize("hidden", [(), (8,), (8, 4)])
def test_frozen_copies_give_the_networks_outputs(rng, hidden):
    settings, rows = NetworkSettings(network="cnn", hidden=hidden, compiled=False), samples(9)
    actor, fresh = (Network(settings, Inputs(Encoder(SEEN)), 3, rng) for _ in range(2))
    critic = SharedCritic(settings, actor, rng)
    critic.values = rng.normal(size=len(critic.values))
    for network in (actor, critic):
        frozen = unpack(pack(network.function(2.0)))
        np.testing.assert_allclose(frozen(rows), 2 * network.act(rows), atol=1e-4)
        body = actor.body(torch.tensor(actor.inputs(rows)))
        np.testing.assert_allclose(network(body).detach(), network.act(rows), atol=1e-5)
    assert fresh.adopt(actor.function())
    assert np.array_equal(fresh.act(rows), actor.act(rows))


@pytest.mark.parametrize("shared", [True, False])
def test_ppo_joins_a_picture_with_another_key_and_exports_it(shared):
    options = {"steps": 6000, "rollout_steps": 32, "activation": "tanh", "learning_rate": 0.003}
    policy = zoo_core.train("ppo", Spot, share_convolutions=shared, **options, **QUIET).policy
    env = Spot()
    seen = [(env.reset(seed=seed)[0], env.channel) for seed in range(60)]
    batch = {key: np.array([each[key] for each, _ in seen]) for key in ("camera", "side")}
    best = np.where(batch["side"], 2, [channel for _, channel in seen])
    assert policy.predict(batch) == best.tolist()
    values = policy.critic.v(policy.spaces.observations.encode_batch(batch))
    assert abs(values - 1 - batch["side"]).mean() < 0.2
    own, critics = (f.first.stacks[0].kernels for f in (policy.logits, policy.critic.function))
    assert np.array_equal(own, critics) == shared
    export(policy, "onnx", "policy.onnx")
    assert np.array_equal(onnxruntime.InferenceSession("policy.onnx").run(None, batch)[0], best)


def test_the_values_that_come_with_acting_are_the_shared_critics(monkeypatch):
    gaps, assess = [], Agent.assess

    def compared(agent, *arguments):
        rollout = assess(agent, *arguments)
        gaps.append(abs(rollout.values - agent.value(rollout.inputs)[:, 0]).max())
        return rollout

    monkeypatch.setattr(Agent, "assess", compared)
    zoo_core.train("ppo", Spot, steps=192, rollout_steps=8, epochs=1, **QUIET)
    assert len(gaps) == 3
    assert max(gaps) < 1e-6


def test_a_shared_critic_resumes_exactly():
    options = QUIET | {"rollout_steps": 8, "epochs": 2, "anneal": False, "eval_episodes": 1}
    whole, half = (zoo_core.train("ppo", Spot, steps=steps, **options) for steps in (256, 128))
    zoo_core.resume(half, steps=256, mdp=Spot)
    assert len({(run.path / "policy.safetensors").read_bytes() for run in (whole, half)}) == 1
