"""`cql` and `iql` stop when they begin to fit noise, and not while values still spread."""

import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

import zoo_core
from zoo_core import Dataset, Transitions
from zoo_core.spaces import Spaces

QUIET = {"track": False, "diagnose": False, "holdout": 0, "gamma": 0.9}


def noisy_trial(count):
    """The second arm is better by 0.5 for everyone, in noise of 1."""
    rng = np.random.default_rng(0)
    spaces = Spaces.of(gym_spaces.Box(-np.inf, np.inf, (6,)), gym_spaces.Discrete(2))
    rows, arms = rng.standard_normal((count, 6), np.float32), rng.integers(2, size=count)
    rewards, ends = 0.5 * arms + rng.normal(size=count), np.ones(count, bool)
    return Dataset(Transitions(rows, arms, rewards, rows, ends, ~ends), spaces)


def corridor(episodes, length):
    """Only the last step pays, so values reach the start late."""
    spaces = Spaces.of(gym_spaces.Discrete(length + 1), gym_spaces.Discrete(1))
    rows = np.tile(np.arange(length), episodes)[:, None]
    ends = rows[:, 0] == length - 1
    return Dataset(
        Transitions(rows, 0 * rows[:, 0], 1.0 * ends, rows + 1, ends, ends & False), spaces
    )


@pytest.mark.parametrize("algorithm", ["cql", "iql"])
def test_stopping_keeps_the_better_arm(algorithm):
    log, fresh = noisy_trial(5000), noisy_trial(500).transitions.observations[::-1] * -1
    stopped, whole = (
        zoo_core.train(algorithm, dataset=log, patience=n, iterations=25, **QUIET) for n in (3, 0)
    )
    assert stopped.result["iterations"] < whole.result["iterations"] == 25
    assert any("stopped early" in finding for finding in stopped.result["findings"])
    assert stopped.policy.act(fresh).mean() > whole.policy.act(fresh).mean() + 0.05


@pytest.mark.parametrize("algorithm", ["cql", "iql"])
def test_spreading_values_are_no_reason_to_stop(algorithm):
    options = {"hidden": [16], "updates": 25, "iterations": 30, "learning_rate": 0.01}
    run = zoo_core.train(algorithm, dataset=corridor(120, 10), **options, **QUIET)
    assert "validation_loss" in run.metrics()[0]
    assert run.policy.critic.v(np.array([[0]])) == pytest.approx(0.9**9, abs=0.03)


def test_a_run_that_is_resumed_stops_at_the_same_policy():
    options = {"dataset": noisy_trial(5000), "anneal": False, **QUIET}
    whole, first = (zoo_core.train("cql", iterations=n, **options) for n in (25, 2))
    parts = zoo_core.resume(first, dataset=options["dataset"], iterations=25)
    files = [(run.path / "policy.safetensors").read_bytes() for run in (whole, parts)]
    assert whole.result["converged"]
    assert files[0] == files[1]


def test_a_small_log_is_learned_whole():
    run = zoo_core.train("cql", dataset=noisy_trial(99), iterations=1, **QUIET)
    assert "validation_loss" not in run.metrics()[0]
