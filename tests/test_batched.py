"""`VectorEnv`s in every autoreset mode, and generative MDPs, as environments side by side."""

import contextlib
import logging
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, vector
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from tests import vector_envs
from tests.support import QUIET, QLearner, Walk, policy_bytes
from tests.vector_envs import MODES, Clock, Clocks, allowed, gathered, wrapped
from zoo_core import OnlineSource, Transitions
from zoo_core.envs import batched, play
from zoo_core.envs.generated import finite_rewards
from zoo_core.errors import EnvironmentFault
from zoo_core.plugin import Budget
from zoo_core.policies import UniformPolicy

KINDS = [Clocks, gathered, wrapped]


@contextlib.contextmanager
def opened(factory, count, seed=0, **arguments):
    mdp = zoo_core.load_mdp(factory, arguments)
    with contextlib.closing(
        OnlineSource(mdp, np.random.default_rng(seed), 0.9, Budget())
    ) as source:
        source.open(count)
        yield source


def at_random(source, seed=1):
    return source.actor(UniformPolicy(source.spaces), np.random.default_rng(seed))


def assert_true_to_the_clock(batch, masks):
    now, then = batch.observations, batch.next_observations
    assert np.array_equal(then, now + np.array([0, 0, 1]))
    assert np.array_equal(batch.rewards, 10 * then[:, 2] + batch.actions)
    over = then[:, 2] == then[:, 1]
    assert np.array_equal(batch.terminated, over & (now[:, 0] % 2 == 0))
    assert batch.ended[over].all()
    assert not (batch.terminated & batch.truncated).any()
    assert (batch.masks is None) == (masks is None)
    if masks:
        assert np.array_equal(batch.masks, allowed(now))
        assert np.array_equal(batch.next_masks[~over], allowed(then[~over]))
        assert batch.next_masks[batch.terminated].all()
    if masks == "info":
        assert np.array_equal(batch.next_masks[batch.truncated], allowed(then[batch.truncated]))


@pytest.mark.parametrize("masks", [None, "info", "method"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(count=st.integers(1, 7), longest=st.integers(1, 9), limit=st.sampled_from([None, 4]))
def test_no_transition_crosses_a_reset(kind, mode, masks, count, longest, limit):
    options = {"mode": mode, "masks": masks, "longest": longest, "max_episode_steps": limit}
    with opened(kind, count, **options) as source:
        actor = at_random(source)
        batch = Transitions.concatenate([source.collect(actor, rounds) for rounds in (1, 9, 5)])
    assert len(batch) == source.steps == 15 * count
    assert_true_to_the_clock(batch, masks)
    going = ~batch.ended[:-count]
    assert np.array_equal(
        batch.observations[count:][going], batch.next_observations[:-count][going]
    )
    assert batch.next_observations[:, 2].max() <= (limit or longest)
    # Each episode that ended is counted once, with every one of its rewards.
    steps, first = np.unique(batch.next_observations, axis=0, return_index=True)
    last = steps[:, 2] == np.minimum(steps[:, 1], limit or longest)
    totals = [batch.rewards[first][steps[:, 0] == name].sum() for name in steps[last, 0]]
    assert sorted(source.finished_returns) == sorted(totals)
    if totals:
        assert source.drain_metrics()["train_length"] == pytest.approx(steps[last, 2].mean())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_whole_episodes_and_evaluations(kind, mode):
    with opened(kind, 5, mode=mode, masks="info") as source:
        source.collect(at_random(source), 3)
        batch = source.collect_episodes(at_random(source))
        same = source.collect_episodes(at_random(source), same_start=True)
    assert_true_to_the_clock(batch, "info")
    assert batch.observations[batch.ended, 1].sum() == len(batch)
    assert len(np.unique(same.observations[:, 0])) == 1 < same.ended.sum() == 5
    seen = []
    mdp, rng = zoo_core.load_mdp(kind, {"mode": mode, "masks": "info"}), np.random.default_rng(0)
    played = play(UniformPolicy(mdp.spaces), mdp, rng, 23, [lambda _, steps: seen.append(steps)])
    steps = Transitions.concatenate(seen)
    assert_true_to_the_clock(steps, "info")
    assert (played.returns.sum(), played.lengths.sum()) == (steps.rewards.sum(), len(steps))
    assert len(np.unique(steps.observations[:, 0])) == len(played.returns) == 23
    assert played.info_means == pytest.approx({"is_success": steps.terminated.sum() / 23})


def test_only_a_reset_that_takes_a_round_is_filled_with_another_slots_step():
    repeats = {}
    for kind, mode in [(Clocks, "NextStep"), (Clocks, "SameStep"), (gathered, "NextStep")]:
        with opened(kind, 8, mode=mode) as source:
            batch = source.collect(at_random(source), 50)
        repeats[kind, mode] = len(batch) - len(np.unique(batch.observations, axis=0))
    assert repeats.pop((Clocks, "NextStep")) == pytest.approx(400 / 4.5, rel=0.2)
    assert not any(repeats.values())


def test_a_round_and_an_evaluation_are_one_call_for_all():
    with opened(Clocks, 500, mode="SameStep") as source:
        Clocks.calls = 0
        source.collect(at_random(source), 20)
    assert Clocks.calls == 20
    zoo_core.evaluate(UniformPolicy(source.spaces), Clocks, episodes=500)
    assert Clocks.calls == 20 + 6


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_restored_source_goes_on_exactly(kind, mode, monkeypatch, caplog):
    monkeypatch.setattr(batched, "FEWEST_ROUNDS", 10)
    with opened(kind, 5, mode=mode, masks="info") as source:
        source.collect(at_random(source), 137)
        state = source.state()
        expected = source.collect(at_random(source, 2), 40)
    assert len(state["batch"]["actions"]) < 60
    with opened(kind, 5, seed=9, mode=mode, masks="info") as source:
        source.restore(state)
        np.testing.assert_equal(
            source.collect(at_random(source, 2), 40).arrays(), expected.arrays()
        )
    assert not caplog.records


class Drawing(Clocks):
    def step(self, actions):
        states, rewards, *rest = super().step(actions)
        return states, rewards * np.random.random(self.num_envs), *rest


class Unseeded(Clocks):
    def reset(self, seed=None, options=None):
        return super().reset()


def test_the_global_generators_are_replayed_and_anything_else_is_reported(caplog):
    for kind, repeats in [(Drawing, True), (Unseeded, False)]:
        with opened(kind, 4) as source, opened(kind, 4, seed=5) as other:
            source.collect(at_random(source), 80)
            other.restore(source.state())
            rewards = [each.collect(at_random(each), 9).rewards for each in (source, other)]
        assert np.array_equal(*rewards) == repeats == (not caplog.records)
    assert caplog.records[0].levelno == logging.WARNING


class Stores(Clocks):
    """Each environment earns its own number, once."""

    def step(self, actions):
        states, rewards, *rest = super().step(actions)
        return states, np.arange(self.num_envs) * (rewards > 0.0), *rest


class Store(Walk):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def reset(self, seed=None, options=None):
        assert options is None
        return super().reset(seed)

    def step(self, action):
        return self.position, self.number + 1e-6 * self.action_space.sample(), True, False, {}


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Stores(200, longest=1),
        lambda num_envs=200: Stores(num_envs, longest=1),
        lambda: vector.SyncVectorEnv([lambda at=at: Store(at) for at in range(200)]),
    ],
)
def test_environments_that_differ_all_count(factory):
    import zoo_data

    mdp = zoo_core.load_mdp(factory)
    policy, logs = UniformPolicy(mdp.spaces), [zoo_data.collect(mdp, 60) for _ in range(2)]
    with opened(mdp, 1) as source:
        alone = source.collect(at_random(source), 60).rewards
    means = [zoo_core.evaluate(policy, mdp, episodes=n)["return_mean"] for n in (60, 200)]
    assert [*means, alone.mean(), logs[0].returns(1).mean()] == pytest.approx([99.5] * 4, abs=20)
    assert means[1] == pytest.approx(99.5)
    assert np.array_equal(*(log.transitions.rewards for log in logs))


class Observed(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Clock("unseen"))
        self.observation_space = spaces.Dict(
            state=vector_envs.OBSERVATIONS, action_mask=spaces.MultiBinary(3)
        )

    def observation(self, state):
        return {"state": state, "action_mask": allowed(state)}


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action


def test_masks_beneath_wrappers_are_obeyed_or_refused():
    flat = [lambda: gymnasium.wrappers.FlattenObservation(Observed())] * 3
    with opened(lambda: vector.SyncVectorEnv(flat), 3) as source:
        assert (source.collect(at_random(source), 30).masks.sum(axis=1) == 2).all()
    with pytest.raises(zoo_core.InputError, match="FlattenObservation hides"):
        zoo_core.load_mdp(lambda: vector.SyncVectorEnv([Observed] * 3), wrap="FlattenObservation")
    with pytest.raises(zoo_core.InputError, match="Reversed changes the actions"):
        zoo_core.load_mdp(lambda: vector.SyncVectorEnv([lambda: Reversed(Clock("method"))] * 3))


def test_an_id_in_a_batch_takes_any_wrapper_and_keeps_the_defaults_for_pictures():
    wrap = ["FrameStackObservation(4)", "ReshapeObservation((4, 4, 1))"]
    options = {"algorithm": "ppo", "mdp": "CartPole-v1", "wrap": wrap}
    alone, batch = (
        zoo_core.runs.make_plan(options, {"mdp_args": a}) for a in ({}, {"num_envs": 8})
    )
    assert batch.settings == alone.settings
    assert batch.settings.epochs == 4


def walks(num_envs):
    return vector.SyncVectorEnv([Walk] * num_envs)


def test_a_run_by_name_resumes_to_the_same_policy_and_logs_its_episodes():
    options = {"mdp_args": {"num_envs": 4, "max_episode_steps": 30}, **QUIET}
    whole = zoo_core.train(QLearner, f"{__file__}:walks", steps=1200, **options)
    part = zoo_core.train(QLearner, f"{__file__}:walks", steps=500, **options)
    assert policy_bytes(zoo_core.resume(part, steps=1200)) == policy_bytes(whole)
    assert whole.config["settings"] == {"n_envs": 4, "rollout_steps": 25, "learning_rate": 0.2}
    assert {row["train_length"] for row in whole.metrics() if "train_length" in row} == {30}


@pytest.mark.parametrize("factory", [Clock, Clocks, gathered, partial(Clocks, mode="Disabled")])
def test_the_numbers_in_the_last_info_are_averaged(factory):
    with opened(factory, 6, longest=1) as source:
        batch = source.collect(at_random(source), 10)
        metrics = source.drain_metrics()
    assert metrics == pytest.approx(
        {
            "train_return": batch.rewards.mean(),
            "train_length": 1,
            "train_info/is_success": batch.terminated.mean(),
        }
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: Clocks(3, masks="info"),
        lambda: gathered(3, masks="info"),
        lambda: wrapped(3, masks="info"),
        lambda: vector.AsyncVectorEnv([lambda: Clock("info")] * 3),
        lambda: vector.AsyncVectorEnv([lambda: Clock("info")] * 3, shared_memory=False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_one_that_is_given_itself_is_copied_and_stays_the_callers(make):
    with contextlib.closing(make()) as env:
        for count in (1, 3):
            with opened(env, count) as source:
                assert_true_to_the_clock(source.collect(at_random(source), 20), "info")
        assert zoo_core.evaluate(UniformPolicy(source.spaces), env, episodes=7)["episodes"] == 7
        assert not env.closed
        assert env.reset(seed=0)[0].shape == (3, 3)


def test_a_gymnasium_id_is_batched_by_num_envs(zoo):
    words = "train ppo CartPole-v1 --mdp-arg num_envs=64 --steps 2048 --no-track --no-preset"
    run = zoo_core.Run(zoo.json(words)["run"])
    settings = run.config["settings"]
    assert (settings["n_envs"], settings["rollout_steps"], run.iterations) == (64, 32, 1)
    assert zoo.json("eval", run.path, "--episodes 3")["episodes"] == 3
    assert zoo.json("play", run.path, "--text")["episodes"][0]["steps"] > 5
    assert zoo.json("collect CartPole-v1 --mdp-arg num_envs=8 --episodes 30 --out log.csv")
    assert zoo_core.load_dataset("log.csv").n_episodes == 30


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("ppo", 512, {"n_envs": 512, "rollout_steps": 16, "steps": 1_200_000}),
        ("dqn", 1024, {"n_envs": 1024, "rollout_steps": 1, "updates": 512}),
        ("dqn", 16, {"n_envs": 16, "rollout_steps": 16, "updates": 128}),
    ],
)
def test_defaults_fit_the_size_of_the_batch(name, size, expected):
    config = zoo_core.runs.make_plan({"algorithm": name, "mdp": lambda: Clocks(size)}).plain()
    assert expected.items() <= (config | config["settings"]).items()


def faulty(change, mode="NextStep", declared=None):
    class Faulty(Clocks):
        def step(self, actions):
            return change(*super().step(actions))

    def make():
        env = Faulty(4, mode, "info")
        env.metadata = env.metadata if declared is None else declared
        return env

    return make


def without(info, key):
    return {name: value for name, value in info.items() if name != key}


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (faulty(lambda o, r, *rest: (o, r * np.nan, *rest)), "reward is nan"),
        (faulty(lambda o, r, *rest: (o, r[:2], *rest)), r"rewards have shape \(2,\), not \(4,\)"),
        (faulty(lambda o, *rest: (o[:3], *rest)), "3 observations, for 4"),
        (faulty(lambda *outcome: outcome[:4]), "step must return"),
        (faulty(lambda *outcome: (*outcome[:4], {})), "action_mask must be in the info"),
        (faulty(lambda *o: (*o[:4], {"action_mask": np.zeros((4, 3))})), "allows no action"),
        (faulty(lambda *outcome: outcome, "SameStep", {}), "resets in the same step"),
        (faulty(lambda *o: (*o[:4], without(o[4], "final_obs")), "SameStep", {}), "autoreset_mode"),
        (faulty(lambda *o: (*o[:4], without(o[4], "final_obs")), "SameStep"), "final_obs"),
    ],
)
def test_a_fault_is_named(factory, message):
    with opened(factory, 4) as source, pytest.raises(EnvironmentFault, match=message):
        source.collect(at_random(source), 30)


@pytest.mark.filterwarnings("error")
def test_rewards_may_be_tensors_whose_conversion_takes_no_copy_argument():
    class Tensor:
        def __array__(self, dtype=None):
            return own

    own = np.ones(2)
    assert not np.shares_memory(finite_rewards(Tensor(), 2), own)


def test_a_reset_that_ignores_its_mask_is_found():
    class Whole(Clocks):
        def reset(self, seed=None, options=None):
            return super().reset(seed)

    with opened(Whole, 4, mode="Disabled") as source, pytest.raises(EnvironmentFault, match="mask"):
        source.collect(at_random(source), 30)


def test_what_cannot_work_is_refused():
    locked, same = Clocks(2), Clocks(2)
    locked.lock = threading.Lock()
    cart = gymnasium.make_vec("CartPole-v1", 2)
    for given_mdp, message in [
        (locked, "cannot be copied.*Give a function"),
        (lambda: same, "the same environment each time"),
        (gymnasium.wrappers.vector.NormalizeObservation(cart), "running statistics"),
    ]:
        with pytest.raises(zoo_core.InputError, match=message):
            zoo_core.load_mdp(given_mdp)
    with pytest.raises(zoo_core.InputError, match="num_envs is 0"):
        zoo_core.load_mdp(Clocks, {"num_envs": 0})


class Countdown(zoo_core.GenerativeMDP):
    observation_space, action_space = vector_envs.OBSERVATIONS, spaces.Discrete(3)
    max_episode_steps = 4

    def __init__(self):
        self.sizes = []

    def sample_starts(self, count, rng):
        return vector_envs.start(rng, count, 6) * [2, 1, 1] % 10**6

    sample_states = sample_starts

    def action_masks(self, states):
        return allowed(states)

    def transition(self, states, actions, rng):
        self.sizes.append(len(states))
        return vector_envs.advance(states, actions, True)[:3]


def test_a_generative_mdp_is_stepped_in_batches():
    mdp = Countdown()
    with opened(mdp, 12) as source, opened(mdp, 12, seed=3) as other:
        batch = source.collect(at_random(source), 20)
        assert mdp.sizes == [12] * 20
        other.restore(source.state())
        following = [each.collect(at_random(each), 9).arrays() for each in (source, other)]
    np.testing.assert_equal(*following)
    assert_true_to_the_clock(batch, "info")
    assert np.array_equal(batch.truncated, (batch.observations[:, 2] == 3) & ~batch.terminated)
    mdp.sizes.clear()
    played = play(UniformPolicy(mdp.spaces), mdp, np.random.default_rng(0), 200)
    assert (len(mdp.sizes), sum(mdp.sizes)) == (4, played.lengths.sum())
