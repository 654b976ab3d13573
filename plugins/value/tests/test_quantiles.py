import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core import InputError
from zoo_core.model import Model
from zoo_value.quantiles import cvar, quantile_losses

SMALL = {"hidden": [16], "learning_rate": 0.02, "target_interval": 16, "updates": 64}
BOTH = SMALL | {"quantiles": 4, "cvar_level": 0.5, "prioritised": True, "rollout_steps": 100}


@given(st.integers(1, 6), st.integers(1, 60), st.integers(0, 99))
def test_cvar_is_the_mean_of_the_worst_share(count, sixtieths, seed):
    quantiles = np.sort(np.random.default_rng(seed).normal(size=count))
    worst = np.repeat(quantiles, 60 // count)[:sixtieths]
    assert cvar(quantiles, sixtieths / 60) == pytest.approx(worst.mean())


@given(st.integers(1, 5), st.sampled_from([None, 0.3, 2.0]), st.integers(0, 99))
def test_the_loss_is_the_papers(count, threshold, seed):
    quantiles, targets = np.random.default_rng(seed).normal(size=(2, 1, count))
    expected = 0.0
    for i, j in np.ndindex(count, count):
        size = abs(u := targets[0, j] - quantiles[0, i])
        if threshold:
            size = size - threshold / 2 if size > threshold else u**2 / 2 / threshold
        expected += abs((i + 0.5) / count - (u < 0)) * size / count**2
    found = quantile_losses(torch.tensor(quantiles), torch.tensor(targets), threshold)
    assert float(found) == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def bets(tabular):
    """A first step pays 1. The second chooses 2, a bet on -4, 4, 8 or 16, or a forbidden 99."""
    p, r = np.zeros((6, 3, 6)), np.ones((6, 3, 6))
    p[0, :, 1], p[1:, :, 2:] = 1, 0.25
    r[1, :, 2:] = [[2] * 4, [-4, 4, 8, 16], [99] * 4]
    model = Model.from_arrays(p, r, np.eye(6)[0], np.arange(6) >= 2)
    return tabular(dataclasses.replace(model, masks=np.tile([True, True, False], (6, 1))))


def quantiles_of(run):
    return run.policy.critic.quantiles(run.policy.spaces.observations.rows())


@pytest.mark.parametrize(
    ("level", "choice", "payments", "options"),
    [
        (1, 1, [-4, 4, 8, 16], {"dueling": False}),
        (0.5, 0, [2, 2, 2, 2], {"prioritised": True, "double": False}),
    ],
)
def test_it_learns_the_return_distribution_of_the_policy_that_the_level_chooses(
    train, bets, random_log, level, choice, payments, options
):
    """The bet has the higher mean, 6, and the lower CVaR at a half, 0."""
    options = SMALL | options | {"quantiles": 4, "cvar_level": level, "gamma": 0.5, "holdout": 0}
    run = train("dqn", bets, dataset=random_log(bets, 1000), iterations=12, **options)
    policy, found = run.policy, quantiles_of(run)
    assert found[1, 1] == pytest.approx([-4, 4, 8, 16], abs=0.3)
    assert found[0, 0] == pytest.approx(1 + 0.5 * np.array(payments), abs=0.3)
    assert policy(1) == choice
    believed = policy.critic.v(policy.spaces.observations.rows(), bets.model.masks)
    assert believed[1] == pytest.approx(np.mean(payments), abs=0.3)


def test_the_diagnosis_does_not_call_a_careful_policy_a_failure(train, bets):
    """It earns 3, and random play 5."""
    run = train("dqn", bets, steps=800, diagnose=True, evaluations=4, eval_episodes=20, **BOTH)
    assert run.return_mean == 3
    assert not run.result["diagnosis"]["flags"]


def test_with_priorities_it_resumes_exactly_online_and_on_a_log(train, bets, random_log):
    class Stop:
        def zoo_run_progress(self, training, metrics):
            if training.source.iterations == 3:
                training.stop()

    options = BOTH | {"updates": 6, "buffer_size": 250, "iterations": 5, "warmup_steps": 0}
    for inputs in ({"mdp": bets}, {"mdp": bets, "dataset": random_log(bets, 100)}):
        whole = train("dqn", **inputs, **options, compiled=False)
        part = train("dqn", **inputs, **options, compiled=False, listeners=[Stop()])
        assert part.iterations == 3
        part = zoo_core.resume(part, **inputs, iterations=5)
        assert np.array_equal(quantiles_of(part), quantiles_of(whole))


def test_init_takes_quantiles_or_means_either_way(train, bets, learned_q):
    options = SMALL | {"steps": 100, "updates": 5, "warmup_steps": 0, "compiled": False}
    first, still = train("dqn", bets, quantiles=4, **options), options | {"learning_rate": 1e-9}
    same = train("dqn", bets, init=first, quantiles=4, **still)
    assert quantiles_of(same) == pytest.approx(quantiles_of(first), abs=1e-3)
    plain = train("dqn", bets, init=first, **still)
    other = quantiles_of(train("dqn", bets, init=plain, quantiles=3, **still))
    assert other == pytest.approx(learned_q(first)[..., None].repeat(3, 2), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cvar_level": 0.5}, "needs quantiles=2 or more"),
        ({"cvar_level": 0.1, "quantiles": 8}, "needs quantiles=10 or more"),
        ({"priority_exponent": 1}, "needs prioritised=true"),
        ({"quantiles": 10**6}, "1,000,000 quantiles"),
    ],
)
def test_settings_that_cannot_work_are_refused(train, bets, options, message):
    with pytest.raises(InputError, match=message):
        train("dqn", bets, **options)
