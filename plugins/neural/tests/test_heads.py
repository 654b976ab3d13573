"""The heads agree with torch.distributions, with the core's policies and with their own draws."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import distributions

from zoo_core.spaces import Encoder
from zoo_neural.acting import Sampler
from zoo_neural.heads import head_for
from zoo_neural.inputs import Inputs
from zoo_neural.settings import NetworkSettings


@pytest.fixture
def head(any_spaces):
    return head_for(any_spaces)


def outputs_and_masks(head, count, rng):
    decoder = head.decoder
    outputs = rng.normal(size=(count, decoder.n_actions + 2 * len(decoder.amount_columns)))
    masks = None if decoder.continuous else np.tile(np.arange(decoder.n_actions) != 1, (count, 1))
    return outputs.astype(np.float32), masks


def references(head, outputs, masks):
    """A distribution for each number of an action."""
    logits, moments = np.split(outputs, [head.decoder.n_actions], axis=1)
    mean, log_std = map(torch.tensor, np.split(moments.T, 2))
    logits = torch.tensor(np.where(True if masks is None else masks, logits, -np.inf))
    choices = [distributions.Categorical(logits=logits[:, block]) for block in head.decoder.blocks]
    return [*map(distributions.Normal, mean, log_std.exp()), *choices]


def test_the_formulas(head, rng):
    (outputs, masks), (others, _) = (outputs_and_masks(head, 9, rng) for _ in range(2))
    actions = head.sample(outputs, masks, rng)
    ours, theirs = head.distribution(outputs, masks), references(head, outputs, masks)
    numbers = torch.tensor(actions).reshape(9, -1).T
    pairs = [
        (head.entropy(ours), [each.entropy() for each in theirs]),
        (
            head.log_probability(ours, head.encode(actions)),
            [each.log_prob(number) for each, number in zip(theirs, numbers, strict=True)],
        ),
        (
            head.kl(ours, head.distribution(others, masks)),
            map(distributions.kl_divergence, theirs, references(head, others, masks)),
        ),
    ]
    for actual, terms in pairs:
        np.testing.assert_allclose(actual, sum(terms), rtol=1e-4, atol=1e-5)


def test_scores_of_draws_have_no_mean(head, rng):
    one, masks = outputs_and_masks(head, 1, rng)
    outputs, masks = one.repeat(40_000, 0) / 2, None if masks is None else masks.repeat(40_000, 0)
    taken = head.encode(head.sample(outputs, masks, rng))
    assert masks is None or not taken[:, : masks.shape[1]][~masks].any()
    leaf = torch.tensor(outputs, requires_grad=True)
    policy = head.distribution(leaf, None if masks is None else torch.tensor(masks))
    [scores] = torch.autograd.grad(head.log_probability(policy, torch.tensor(taken)).sum(), leaf)
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.03)
    assert scores.std() > 0.2


def test_the_saved_policy_has_the_actors_distribution_and_can_be_adopted(head, rng):
    encoder = head.spaces.observations
    actor, fresh = (head.actor(NetworkSettings(), Inputs(encoder), rng, "cpu") for _ in range(2))
    actor.values = actor.layout.hold_constants(rng.normal(0, 0.2, len(actor.values)))
    rows, masks = rng.normal(size=(9, 5)).astype(np.float32), outputs_and_masks(head, 9, rng)[1]
    actions = head.sample(actor.act(rows), masks, rng)
    expected = head.log_probability(head.distribution(actor.act(rows), masks), head.encode(actions))
    saved = head.policy(actor).sampling().log_likelihood(rows, actions, masks)
    np.testing.assert_allclose(saved, expected, atol=1e-4)
    assert head.adopt(fresh, head.policy(actor))
    assert np.array_equal(fresh.values, actor.values)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_traced_round_chooses_as_numpy_does(head, compiled):
    rng, encoder = np.random.default_rng(0), Encoder(Box(-np.inf, np.inf, (3,)))
    rows = (rng.normal(size=(4, 5, 3)) * [1, 8, 0] + [0, 1e7, 0]).astype(np.float32)
    (inputs := Inputs(encoder)).observe(rows[0])
    inputs.refresh()
    rows[-1, 0, 0] = 1e6  # It is clipped.
    actor = head.actor(NetworkSettings(compiled=compiled), inputs, rng, "cpu")
    actor.scale_outputs(100.0)
    _, masks = outputs_and_masks(head, 5, rng)
    noise = head.noise(20, rng).reshape(4, 5, -1)
    act, kept = Sampler(actor, head.choose).actor(rows[0], masks, noise)
    for own, its_noise, outputs in zip(rows, noise, kept, strict=True):
        actions, expected = act(own, masks), actor.act(own)
        assert np.allclose(outputs, expected, atol=1e-5)
        assert np.allclose(actions, head.choose(expected, masks, its_noise), atol=1e-5)
