"""Algorithms as a third party writes them, with modules and optimisers of their own."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import zoo_core
from tests.support import QUIET, policy_bytes
from zoo_core import InputError
from zoo_core.policies import GreedyPolicy
from zoo_core.testing import CheckFailed, checks_for
from zoo_neural.adam import Adam
from zoo_neural.freezing import frozen
from zoo_neural.inputs import Inputs
from zoo_neural.losses import Loss
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.tracing import seeded, traced


class PlainTorch(zoo_core.Learner):
    remembers = ("networks", "optimiser", "schedule", "offset", "last")

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        self.inputs, self.last = Inputs(source.spaces.observations), None
        with seeded(rng):
            layers = (
                nn.Linear(self.inputs.size, 8),
                nn.ReLU(),
                nn.Linear(8, source.spaces.actions.n_actions),
            )
            self.networks = {"all": [nn.Sequential(*layers)]}
        self.offset = torch.zeros((), requires_grad=True)
        self.optimiser = torch.optim.Adam([*self.q.parameters(), self.offset], 0.01)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimiser, 0.8)

    @property
    def q(self):
        return self.networks["all"][0]

    def draw(self):
        batch = self.source.collect(self.policy.act, 10)
        return self.inputs(batch.observations), batch.rewards

    def step(self):
        states, rewards = map(torch.tensor, self.draw())
        loss = (self.q(states).amax(1) + self.offset - rewards).square().mean()
        self.optimiser.zero_grad()
        (loss * (1 if self.last is None else self.last)).backward()
        self.optimiser.step()
        self.schedule.step()
        self.last = loss.detach()
        return {"loss": loss.item()}

    @property
    def policy(self):
        return GreedyPolicy(self.source.spaces, frozen(self.q, self.inputs))


def noisy(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.3))


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PlainTorch, {}),
        ("ppo", {"network": noisy, "rollout_steps": 8, "epochs": 2, "anneal": False}),
        (
            "dqn",
            {
                "network": noisy,
                "rollout_steps": 32,
                "updates": 4,
                "warmup_steps": 0,
                "anneal": False,
                "exploration_share": 0,
            },
        ),
    ],
)
def test_state_dicts_dropout_and_batch_statistics_resume_exactly(algorithm, options, caplog):
    state, options = torch.get_rng_state(), {**options, **QUIET, "presets": False}
    whole = zoo_core.train(algorithm, "CartPole-v1", iterations=5, **options)
    first = zoo_core.train(algorithm, "CartPole-v1", iterations=2, **options)
    stopped = policy_bytes(first)
    again = {"network": noisy} if "network" in options else {"algorithm": algorithm}
    assert (
        policy_bytes(zoo_core.resume(first, iterations=5, **again))
        == policy_bytes(whole)
        != stopped
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert not caplog.messages


@pytest.mark.parametrize("compiled", [True, False])
def test_dropout_and_batch_statistics_act_in_updates_alone(compiled, rng):
    inputs = Inputs(zoo_core.load_mdp("CartPole-v1").spaces.observations)
    network = Network(NetworkSettings(network=noisy, compiled=compiled), inputs, 1, rng)
    adam, rows, before = Adam(network), rng.normal(5, 1, (32, 4)), network.statistics
    assert np.array_equal(network(rows), network(rows))
    np.testing.assert_equal(network.statistics, before)
    losses = [adam.descend(torch.std, rows, learning_rate=0.0) for _ in range(60)]
    assert len(set(losses)) > 50
    norm, sums = network.trunk.module[1], network.trunk.module[0](torch.tensor(rows).float())
    torch.testing.assert_close(norm.running_mean, sums.mean(0), atol=0.02, rtol=0)
    assert norm.num_batches_tracked == 60
    np.testing.assert_allclose(network.function()(rows), network(rows), atol=1e-5)


class Unstorable(PlainTorch):
    remembers = ("helper",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.helper = [object()]


class UnstorableLater(PlainTorch):
    def step(self):
        metrics, self.last = super().step(), object()
        return metrics


class UnstorablePolicy(PlainTorch):
    @property
    def policy(self):
        return GreedyPolicy(self.source.spaces, self.q)


@pytest.mark.parametrize(
    ("learner", "message", "folders"),
    [
        (Unstorable, "Unstorable.helper: a object cannot be stored", 0),
        (UnstorablePolicy, "a Sequential cannot be stored", 0),
        (UnstorableLater, "UnstorableLater.last", 1),
    ],
)
def test_what_cannot_be_stored_is_refused_at_once(learner, message, folders):
    with pytest.raises(InputError, match=message):
        zoo_core.train(learner, "CartPole-v1", steps=10**9, **QUIET)
    assert len(list(Path().glob("runs/*/"))) == folders


@pytest.mark.parametrize("layers", [[nn.GELU()], [nn.ReLU(), nn.Linear(2, 2), nn.Tanh()], []])
def test_only_plain_layers_are_frozen_without_their_code(layers):
    inputs = Inputs(zoo_core.load_mdp("CartPole-v1").spaces.observations)
    with pytest.raises(InputError, match="Give any other module to a Network"):
        frozen(nn.Sequential(nn.Linear(4, 2), *layers, nn.Linear(2, 2)), inputs)


def test_a_frozen_copy_gives_the_modules_outputs(rng):
    inputs = Inputs(zoo_core.load_mdp("CartPole-v1").spaces.observations)
    inner = nn.Sequential(nn.Linear(4, 5, bias=False), tanh := nn.Tanh(), nn.Dropout())
    module, rows = (
        nn.Sequential(inner, nn.Linear(5, 5), tanh, nn.Linear(5, 2)),
        rng.normal(size=(3, 4)),
    )
    expected = module.eval()(torch.tensor(inputs(rows))).detach()
    np.testing.assert_allclose(frozen(module, inputs)(rows), expected, atol=1e-6)


class Hidden(PlainTorch):
    """Its step size comes from where no watch can see."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.adam = Adam(self.q)

    @traced
    def update(self, states, rewards):
        loss = (self.q(states).amax(1) - rewards).square().mean()
        self.adam.minimise(loss, float(os.getenv("A_RATE")))

    def step(self):
        os.environ["A_RATE"] = str(0.1 / (1 + self.source.iterations // 3 * self.decay))
        self.update(*self.draw())
        return {}


@pytest.mark.parametrize("decay", [0, 1])
def test_the_check_finds_a_trace_that_differs_from_torch(decay, monkeypatch):
    monkeypatch.setenv("A_RATE", "")
    monkeypatch.setattr(Hidden, "decay", decay, raising=False)
    check = next(each for each in checks_for(Hidden) if "paths agree" in each.name)
    if decay:
        with pytest.raises(CheckFailed, match=r"Hidden\.update gave another result"):
            check()
    else:
        check()


def test_a_failing_check_shows_an_error_once_with_its_line(zoo):
    Path("mine.py").write_text(
        "from zoo_conservative.ppo import PPO\n\n"
        "class Mine(PPO):\n"
        "    def loss(self, steps, penalty, clip):\n"
        "        return steps.taken @ steps.states\n"
    )
    answer = zoo("check mine.py:Mine")
    assert answer.status == 1
    assert answer.out.count("cannot be multiplied") == answer.out.count("FAILED") == 1
    assert "mine.py:5: return steps.taken @ steps.states" in answer.out


def test_a_subclass_takes_what_its_parent_does_unless_it_declares_otherwise(zoo):
    Path("mine.py").write_text(
        "from zoo_pessimistic.cql import CQL\nfrom zoo_policy_gradient.td3 import TD3\n"
        "class MyCQL(CQL): pass\nclass MyTD3(TD3): pass\n"
        "class Typo(TD3): declares = {'action': ()}\n"
    )
    assert "it needs a --dataset" in zoo.refusal("train mine.py:MyCQL CartPole-v1")
    assert "it takes continuous actions" in zoo.refusal("train mine.py:MyTD3 CartPole-v1")
    assert "Typo.declares takes the fields" in zoo.refusal("train mine.py:Typo CartPole-v1")


def test_a_last_batch_of_one_row_does_not_stop_batch_normalisation():
    options = {"network": noisy, "n_envs": 1, "rollout_steps": 8, "presets": False}
    assert zoo_core.train("ppo", "CartPole-v1", steps=9, **options, **QUIET).result["steps"] == 9


class Absolute(Loss):
    def definition(self, outputs, targets):
        return (outputs[:, 0] - targets).abs().mean()


def test_a_loss_needs_only_its_definition(rng):
    inputs = Inputs(zoo_core.load_mdp("CartPole-v1").spaces.observations)
    network, rows = Network(NetworkSettings(hidden=[]), inputs, 1, rng), np.zeros((3, 4))
    adam, loss = Adam(network), Absolute()
    for _ in range(300):
        adam.descend(loss, rows, np.array([0.0, 1, 9]), learning_rate=0.01)
    assert network(rows) == pytest.approx(1, abs=0.03)
