"""The gradient methods with default settings, on problems where TD diverges."""

import dataclasses

import numpy as np
import pytest

import zoo_core
from zoo_core import Transitions
from zoo_core.errors import Diverged
from zoo_core.functions import Table
from zoo_core.model import Model
from zoo_core.policies import ProbabilityPolicy

GRADIENT = ["gtd", "gtd2", "tdc"]


@dataclasses.dataclass
class Problem:
    moves: np.ndarray
    rewards: np.ndarray
    behaviour: np.ndarray
    target: np.ndarray
    features: np.ndarray
    gamma: float
    first: np.ndarray

    def system(self, decay):
        """A, b and C, exactly. The trace's λ is at most 1 / (γ ρ)."""
        chain = lambda weights: np.einsum("sa,sat->st", weights, self.moves)  # noqa: E731
        eye, features = np.eye(len(self.moves)), self.features
        visits = np.linalg.matrix_power(chain(self.behaviour), 256)[0]
        carried = chain(np.minimum(self.gamma * decay * self.target, self.behaviour))
        traces = features.T * visits @ np.linalg.inv(eye - carried)
        a = traces @ (eye - self.gamma * chain(self.target)) @ features
        return a, traces @ (self.target * self.rewards).sum(axis=1), features.T * visits @ features

    def error(self, weights, decay=0.8):
        """The projected Bellman error."""
        a, b, c = self.system(decay)
        units = np.sqrt(c.diagonal())
        update = (b - a @ weights) / units
        return np.sqrt(update @ np.linalg.pinv(c / np.outer(units, units)) @ update)

    def learned(self, train, algorithm, count=8000, **options):
        """The weights after passes over one walk of the behaviour."""
        rng, states, actions = np.random.default_rng(0), [0], []
        choices, outcomes = self.behaviour.cumsum(axis=1), self.moves.cumsum(axis=2)
        for first, second in rng.random((count, 2)):
            actions.append(choices[states[-1]].searchsorted(first))
            states.append(outcomes[states[-1], actions[-1]].searchsorted(second))
        rows, taken, time = np.array(states)[:, None], (states[:-1], actions), np.arange(count)
        steps = Transitions(
            *(rows[:-1], np.array(actions), self.rewards[taken], rows[1:]),
            *(time < 0, time % 500 == 499),
            propensities=self.behaviour[taken],
        )
        spaces = zoo_core.TabularMDP(Model.from_arrays(self.moves, self.rewards)).spaces
        options |= {
            "policy": ProbabilityPolicy(spaces, Table(spaces.observations, self.target)),
            "features": {"kind": "matrix", "matrix": self.features},
            "initial_weights": self.first.tolist(),
        }
        log = zoo_core.Dataset(steps, spaces)
        run = train(algorithm, dataset=log, gamma=self.gamma, holdout=0, min_episodes=1, **options)
        return zoo_core.load_policy(run.path).critic.function.weights[:, 0]

    def in_units(self, units):
        return dataclasses.replace(self, features=self.features * units, first=self.first / units)


def star(n):
    """Baird's counterexample with n states, so that ρ is n."""
    moves, features = np.zeros((n, 2, n)), np.column_stack([2 * np.eye(n), np.ones(n)])
    moves[:, 0, :-1], moves[:, 1, -1], features[-1, -2:] = 1 / (n - 1), 1, (1, 2)
    policies = np.tile([1 - 1 / n, 1 / n], (n, 1)), np.tile([0.0, 1], (n, 1))
    first = np.array([1.0] * (n - 1) + [10, 1])
    return Problem(moves, np.zeros((n, 2)), *policies, features, 0.99, first)


def growing(factor, share):
    """w -> factor w (Tsitsiklis and Van Roy 1996): the behaviour seldom reaches state 1."""
    policies = np.tile([1 - share, share], (2, 1)), np.tile([0.0, 1], (2, 1))
    moves, features = np.eye(2)[[[0, 1], [0, 1]]], np.array([[1.0], [factor]])
    return Problem(moves, np.zeros((2, 2)), *policies, features, 0.95, np.ones(1))


def random_unstable(seed):
    """The first random problem on which the expected update of TD(0) clearly diverges."""
    rng = np.random.default_rng(seed)
    while True:
        behaviour = 0.7 * rng.dirichlet(np.ones(3), 6) + 0.1
        moves = 0.99 * rng.dirichlet(np.full(6, 0.1), (6, 3)) + 0.01 / 6
        features = rng.normal(size=(6, 2)) * np.exp(rng.normal(size=(6, 1)))
        policies, first = (behaviour, np.eye(3)[behaviour.argmin(axis=1)]), rng.normal(0, 10, 2)
        problem = Problem(moves, rng.normal(size=(6, 3)), *policies, features, 0.95, first)
        a, _, c = problem.system(0)
        if np.linalg.eigvals(np.linalg.solve(c, a)).real.min() < -0.2:
            return problem.in_units(10 ** rng.uniform(-4, 4, 2))


PROBLEMS = {
    "star of 7": lambda: star(7),
    "star of 20": lambda: star(20).in_units(np.logspace(-5, 5, 21)),
    "w to 2w": lambda: growing(2, 0.1),
    "w to 10w": lambda: growing(10, 0.05).in_units(1e6),
    **{f"random {seed}": lambda seed=seed: random_unstable(seed) for seed in range(4)},
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_where_td_is_unstable_the_projected_bellman_error_falls(train, name):
    problem = PROBLEMS[name]()
    assert np.linalg.eigvals(problem.system(0)[0]).real.min() < 0
    for algorithm in GRADIENT:
        share = problem.error(problem.learned(train, algorithm, iterations=25))
        share /= problem.error(problem.first)
        assert share < (0.6 if algorithm == "gtd" else 0.2), algorithm


@pytest.mark.parametrize("algorithm", GRADIENT)
def test_baird_needs_no_preset_of_the_algorithm(train, algorithm):
    """The error starts at 8.2."""
    steps = 60_000 if algorithm == "gtd" else 20_000
    weights = train(algorithm, "baird", steps=steps).policy.critic.function.weights[:, 0]
    assert star(7).error(weights, decay=0) < 0.1


def test_td_does_diverge_on_such_a_log(train):
    with pytest.raises(Diverged):
        growing(10, 0.05).learned(train, "td", trace_decay=0)


@pytest.mark.parametrize("algorithm", GRADIENT)
def test_each_feature_may_have_a_unit_of_its_own(train, algorithm):
    units, options = 10.0 ** np.arange(-12, 12, 3), {"count": 500, "iterations": 2}
    plain = star(7).learned(train, algorithm, **options)
    assert star(7).in_units(units).learned(train, algorithm, **options) * units == pytest.approx(
        plain
    )


@pytest.mark.parametrize("factor", [2, 10])
def test_gq_finds_the_fixed_point_from_which_q_learning_runs_away(
    train, tabular, learned_q, factor
):
    """The second feature is a millionth of the first, and is all that a third state has."""
    starts = np.array([0.5, 0, 0.5])
    model = Model.from_arrays(np.eye(3)[[[1], [1], [2]]], np.ones((3, 1)), initial=starts)
    features = {"kind": "matrix", "matrix": [[1, 0], [factor, 0], [0, 1e-6]]}
    run = train("gq", tabular(model, limit=1), features=features, gamma=0.7, steps=2000 * factor)
    expected = [1 / (1 - 0.7 * factor), 1 / (1 - 0.7)]
    assert learned_q(run)[::2, 0] == pytest.approx(expected, rel=0.1)


def test_gq_is_stable_on_bairds_star_with_action_values(train, tabular, learned_q):
    """Nine of ten actions jump, and the rarer one pays, so the greedy policy stays at the hub."""
    problem, actions = star(7), [0] * 9 + [1]
    model = Model.from_arrays(problem.moves[:, actions], np.tile(actions, (7, 1)) * 1.0)
    features = {"kind": "matrix", "matrix": problem.features}
    options = {"features": features, "epsilon": 1, "steps": 10_000}
    with pytest.raises(Diverged):
        train("q-learning", tabular(model), **options | {"steps": 20_000})
    q = learned_q(train("gq", tabular(model), **options))
    assert np.mean((model.backup(q.max(axis=1), 0.99) - q) ** 2) < np.mean(model.rewards**2)


def test_a_feature_that_was_long_tiny_does_not_explode_when_it_grows(train):
    time = np.arange(20_000)
    rows, never = (time >= 15_000).astype(int)[:, None], time < 0
    steps = Transitions(rows, time * 0, np.ones(len(time)), rows, ~never, never)
    steps.propensities = np.ones(len(time))
    spaces = zoo_core.TabularMDP(Model.from_arrays(np.eye(2)[:, None], np.ones((2, 1)))).spaces
    options = {"features": {"kind": "matrix", "matrix": [[1e-200], [1]]}, "iterations": 1}
    run = train("gtd2", dataset=zoo_core.Dataset(steps, spaces), holdout=0, **options)
    assert run.policy.critic.v(rows[-1:]) == pytest.approx(1, abs=0.01)
