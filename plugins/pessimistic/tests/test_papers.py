"""With the papers' settings, updates equal the papers' equations, written out here in torch."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import zoo_core
from zoo_core import Dataset, DatasetSource, InputError, Transitions
from zoo_core.plugin import Budget
from zoo_core.spaces import Spaces
from zoo_neural.tracing import seeded
from zoo_pessimistic.cql import CQL
from zoo_pessimistic.rebrac import ReBRAC
from zoo_pessimistic.td3_bc import TD3BC

ROWS, BATCH, UPDATES, GAMMA, RATE, TAU = 200, 16, 24, 0.9, 0.02, 0.2
SMALL = {"hidden": [8], "activation": "tanh", "batch_size": BATCH, "updates": 1}
SMALL |= {"learning_rate": RATE, "tau": TAU}
RAW = {"normalise_rewards": False, "clip_targets": False, "anneal": False}
PAPER_TD3_BC = RAW | {"q_weight": 2.5, "delay_targets": True}
PAPER_REBRAC = PAPER_TD3_BC | {"q_weight": 1 / 0.05, "critic_penalty": 0.1, "n_step": 1}
PAPER_REBRAC |= {"normalise_observations": False}
PAPER_CQL = RAW | {"normalise_observations": False, "conservatism": 1.0, "patience": 0}
PAPER_DISCRETE = PAPER_CQL | {"double": False}
PAPER_CONTINUOUS = PAPER_CQL | {"anchor": 0, "initial_temperature": 1, "actor_learning_rate": 0.005}


def make_log(actions):
    rng = np.random.default_rng(0)
    spaces = Spaces.of(gym_spaces.Box(-np.inf, np.inf, (2,)), actions)
    states, following = rng.normal(1, 2, (2, ROWS, 2)).astype(np.float32)
    taken, going = spaces.actions.sample(ROWS, rng), np.zeros(ROWS, bool)
    rewards = -5 + np.tanh(states[:, 0] * taken.reshape(ROWS, -1)[:, 0])
    return Dataset(Transitions(states, taken, rewards, following, going, ~going), spaces)


CHOICES, TORQUES = make_log(gym_spaces.Discrete(3)), make_log(gym_spaces.Box(-1, 1, (3,)))


def in_a_ring(log):
    """One episode, whose last step leads back to its first state."""
    steps = log.transitions[:]
    steps.next_observations, steps.truncated = np.roll(steps.observations, -1, 0), steps.terminated
    return Dataset(steps, log.spaces)


WALK = in_a_ring(TORQUES)


class Net:
    """A torch copy of one member of a network, with its own Adam and target."""

    def __init__(self, network, member=0, rate=RATE, activation=torch.tanh):
        self.activation = activation
        matrices, biases = network.layout.views(network.values[member * network.layout.size :])
        layers = [array for pair in zip(matrices, biases, strict=True) for array in pair]
        self.weights = [torch.tensor(array, requires_grad=True) for array in layers]
        self.target = [each.detach().clone() for each in self.weights]
        self.adam = torch.optim.Adam(self.weights, rate)

    def __call__(self, *inputs, target=False):
        w1, b1, w2, b2 = self.target if target else self.weights
        return self.activation(torch.cat(inputs, -1) @ w1 + b1) @ w2 + b2

    def descend(self, loss):
        self.adam.zero_grad()
        loss.backward(inputs=self.weights)
        self.adam.step()

    def track(self):
        for old, new in zip(self.target, self.weights, strict=True):
            old.lerp_(new.detach(), TAU)


def draw(log, rng):
    steps = log.transitions[rng.integers(ROWS, size=BATCH)]
    rewards = steps.rewards[:, None].astype(np.float32)
    return map(torch.tensor, (steps.observations, steps.actions, rewards, steps.next_observations))


def td3_bc(learner, rng, _):
    """Fujimoto and Gu (2021), equation 5, with the authors' mean over the action's numbers."""
    actor, critics = Net(learner.actor), [Net(learner.q.network, member) for member in (0, 1)]
    rows = torch.tensor(TORQUES.transitions.observations)
    for done in range(1, UPDATES + 1):
        s, a, r, t = draw(TORQUES, rng)
        s, t = ((each - rows.mean(0)) / rows.std(0, correction=0) for each in (s, t))
        with seeded(rng):
            noise = (0.2 * torch.randn(a.shape)).clamp(-0.5, 0.5)
        b = (actor(t, target=True).tanh() + noise).clamp(-1, 1)
        y = r + GAMMA * torch.minimum(*(q(t, b, target=True) for q in critics))
        for q in critics:
            q.descend((q(s, a) - y).square().mean())
        if done % 2 == 0:
            pi = actor(s).tanh()
            q1 = critics[0](s, pi)
            actor.descend(-2.5 / q1.abs().mean().detach() * q1.mean() + (pi - a).square().mean())
            for each in (actor, *critics):
                each.track()
    return [(learner.actor, [actor]), (learner.q.network, critics)]


def rebrac(learner, rng, _):
    """Tarasov et al. (2023), equations 3 and 4, with the authors' division by mean|Q|."""
    actor = Net(learner.actor)
    critics = [Net(learner.q.network, member, activation=normalised_relu) for member in (0, 1)]
    steps = WALK.transitions
    for done in range(1, UPDATES + 1):
        rows = copy.deepcopy(rng).integers(ROWS, size=BATCH)
        s, a, r, t = draw(WALK, rng)
        logged = torch.tensor(steps.actions[(rows + 1) % ROWS])
        with seeded(rng):
            noise = (0.2 * torch.randn(a.shape)).clamp(-0.5, 0.5)
        b = (actor(t, target=True).tanh() + noise).clamp(-1, 1)
        following = torch.minimum(*(q(t, b, target=True) for q in critics))
        y = r + GAMMA * (following - 0.1 * (b - logged).square().sum(1, True))
        for q in critics:
            q.descend((q(s, a) - y).square().mean())
        if done % 2 == 0:
            pi = actor(s).tanh()
            value = torch.minimum(*(q(s, pi) for q in critics))
            loss = 0.05 * (pi - a).square().sum(1, True) - value / value.abs().mean().detach()
            actor.descend(loss.mean() / (2 * 0.05))  # The factor matters beside Adam's epsilon.
            for each in (actor, *critics):
                each.track()
    return [(learner.actor, [actor]), (learner.q.network, critics)]


def normalised_relu(units):
    return torch.nn.functional.layer_norm(units, units.shape[-1:]).relu()


def discrete_cql(learner, rng, _):
    """Kumar et al. (2020), equation 4, with the optimality backup."""
    q = Net(learner.q.network)
    for _ in range(UPDATES):
        s, a, r, t = draw(CHOICES, rng)
        y, logged = r + GAMMA * q(t, target=True).amax(1, True), q(s).gather(1, a[:, None])
        q.descend((q(s).logsumexp(1, True) - logged).mean() + (logged - y).square().mean() / 2)
        q.track()
    return [(learner.q.network, [q])]


def continuous_cql(learner, rng, threshold):
    """Equation 4 with SAC's actor, the sum by importance sampling, and perhaps a Lagrangian."""
    actor = Net(learner.actor.network, rate=0.005)
    critics = [Net(learner.q.network, member) for member in (0, 1)]
    log_temperature, log_alpha = (torch.zeros((), requires_grad=True) for _ in range(2))
    duals = torch.optim.Adam(
        [{"params": log_temperature, "lr": 0.005}, {"params": log_alpha}], RATE
    )

    def sample(states, *draws):
        mean, log_std = actor(states).chunk(2, 1)
        noise = torch.randn(*draws, *mean.shape)
        tanh = TanhTransform(cache_size=1)
        actions = tanh(mean + log_std.exp() * noise)
        density = TransformedDistribution(Normal(mean, log_std.exp()), tanh)
        return actions, density.log_prob(actions).sum(-1, True)

    def update(s, a, r, t):
        with torch.no_grad():
            here, there = sample(s, 2), sample(t, 2)
            uniform = 2 * torch.rand(here[0].shape) - 1
            b = torch.cat([here[0], there[0], uniform])
            log_p = torch.cat([here[1], there[1], torch.full_like(here[1], math.log(0.5**3))])
            y = r + GAMMA * torch.minimum(*(q(t, there[0][0], target=True) for q in critics))
        penalties = []
        for q in critics:
            integral = (q(s.expand(6, -1, -1), b) - log_p).exp().mean(0).log()
            penalty = (integral - q(s, a)).mean()
            q.descend(log_alpha.exp() * penalty + (q(s, a) - y).square().mean() / 2)
            q.track()
            penalties.append(penalty.item())
        pi, log_pi = sample(s)
        values = torch.minimum(*(q(s, pi) for q in critics))
        actor.descend((log_temperature.exp() * log_pi - values).mean())
        loss = -log_temperature * (log_pi.mean().item() - 3)
        if threshold is not None:
            loss = loss - log_alpha.exp() * (float(np.mean(penalties)) - threshold)
        duals.zero_grad()
        loss.backward()
        duals.step()

    for _ in range(UPDATES):
        batch = draw(TORQUES, rng)
        with seeded(rng):
            update(*batch)
    return [(learner.actor.network, [actor]), (learner.q.network, critics)]


def distance(algorithm, log, reference, settings):
    """The largest difference between a weight of the learner and the reference's."""
    source = DatasetSource(log, None, GAMMA, Budget(iterations=UPDATES))
    learner = algorithm(
        algorithm.settings_class(**SMALL, **settings), source, np.random.default_rng(0)
    )
    pairs = reference(learner, copy.deepcopy(learner.rng), settings.get("lagrange_threshold"))
    for source.iterations in range(UPDATES):
        learner.step()
    return max(
        abs(
            ours.values - torch.cat([w.detach().ravel() for n in nets for w in n.weights]).numpy()
        ).max()
        for ours, nets in pairs
    )


CASES = {
    "td3-bc": (TD3BC, TORQUES, td3_bc, PAPER_TD3_BC),
    "rebrac": (ReBRAC, WALK, rebrac, PAPER_REBRAC),
    "discrete cql": (CQL, CHOICES, discrete_cql, PAPER_DISCRETE),
    "continuous cql": (CQL, TORQUES, continuous_cql, PAPER_CONTINUOUS),
}


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_the_papers_settings_give_the_papers_updates(name, compiled):
    *case, paper = CASES[name]
    assert distance(*case, paper | {"compiled": compiled}) < 2e-5


@pytest.mark.parametrize("name", CASES)
def test_each_of_those_settings_is_needed(name):
    *case, paper = CASES[name]
    inherited = PAPER_TD3_BC if name == "rebrac" else {}
    for left_out in paper.keys() - inherited:
        others = {key: value for key, value in paper.items() if key != left_out}
        assert distance(*case, others) > 2e-4, left_out


@pytest.mark.parametrize("threshold", [-1.0, 5.0])
def test_the_lagrange_form_gives_the_papers_updates(threshold):
    *case, paper = CASES["continuous cql"]
    assert distance(*case, paper | {"lagrange_threshold": threshold}) < 2e-5


def test_the_papers_weight_of_q_does_not_depend_on_the_networks_units(learn):
    learner = learn("td3-bc", TORQUES, iterations=1, q_weight=2.5, **SMALL)
    rows, actions = TORQUES.transitions.observations, np.zeros((ROWS, 3), np.float32)
    first = copy.copy(learner.critic)
    first.networks = first.networks[:1]
    step = np.float32([0.01, 0, 0])
    derivative = (first.q(rows, actions + step) - first.q(rows, actions - step)) / 0.02
    expected = 2.5 / abs(first.q(rows, actions)).mean() * 3 / 2 * derivative
    leaf = torch.tensor(actions, requires_grad=True)
    values = learner._weighted_values(torch.tensor(learner.inputs(rows)), leaf, leaf)  # noqa: SLF001
    found = torch.autograd.grad(values.sum(), leaf)[0].numpy()
    assert found[:, 0] == pytest.approx(expected, abs=0.02 * float(abs(expected).max()))


def test_a_learned_alpha_resumes_exactly(tmp_path):
    options = SMALL | PAPER_CONTINUOUS | {"lagrange_threshold": 5, "gamma": GAMMA, "holdout": 0}
    options |= {"updates": 12, "dataset": TORQUES, "track": False, "diagnose": False}
    whole = zoo_core.train("cql", iterations=3, out=tmp_path / "whole", **options)
    first = zoo_core.train("cql", iterations=1, out=tmp_path / "parts", **options)
    parts = zoo_core.resume(first, dataset=TORQUES, iterations=3)
    alphas = [[row["conservatism"] for row in run.metrics()[:3]] for run in (whole, parts)]
    assert alphas[0] == alphas[1]
    assert 1 > alphas[0][0] > alphas[0][2]


def test_a_penalty_far_above_the_rewards_is_not_divergence():
    steps = CHOICES.transitions[:]
    steps.rewards, steps.actions = 1e-6 * steps.rewards, 0 * steps.actions
    options = SMALL | PAPER_DISCRETE | {"conservatism": 1000, "learning_rate": 0.2, "holdout": 0}
    log = Dataset(steps, CHOICES.spaces)
    run = zoo_core.train("cql", dataset=log, gamma=GAMMA, iterations=8, track=False, **options)
    assert run.status == "finished"
    assert run.policy.critic.v(steps.observations).mean() > 1


@pytest.mark.parametrize(("log", "conservatism"), [(CHOICES, 1), (TORQUES, 0)])
def test_a_threshold_that_could_do_nothing_is_refused(learn, log, conservatism):
    with pytest.raises(InputError, match="continuous actions, and a conservatism above 0"):
        learn("cql", log, lagrange_threshold=5, conservatism=conservatism)
