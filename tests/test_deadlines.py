"""`deadline=H`, against sums over the steps that are written out here."""

import itertools
import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from tests.support import QUIET, Stub, policy_bytes
from zoo_approx import FeatureSettings, RegressorSettings
from zoo_core import InputError, TabularMDP, exact, load_mdp
from zoo_core.model import Model
from zoo_core.runs import make_plan

S, A, H = 4, 2, 4


def arrays(seed):
    rng = np.random.default_rng(seed)
    return rng.dirichlet([0.3] * S, (S, A)), rng.normal(size=(S, A)), np.arange(S) < seed % 2


def problem(seed, deadline=H):
    p, r, terminal = arrays(seed)
    return load_mdp(TabularMDP(Model.from_arrays(p, r, terminal=terminal)), {"deadline": deadline})


def optimal_q(seed, discount=1.0):
    p, r, terminal = arrays(seed)
    q = [np.zeros((S, A))]
    for _ in range(H):
        q.insert(0, (r + discount * p @ q[0].max(axis=1)) * ~terminal[:, None])
    return np.array(q[:-1])


def learned(algorithm, mdp, iterations=1, **options):
    plan = make_plan({"algorithm": algorithm, "mdp": mdp, **options})
    learner = plan.make_learner(plan.make_source())
    for _ in range(iterations):
        if not learner.converged:
            learner.step()
            learner.source.iterations += 1
    return learner


def q_of(learner):
    rows = learner.source.spaces.observations.rows()
    return learner.critic.action_values(rows).reshape(-1, S, A)[:H]


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([0.0, 0.7, 1.0]))
def test_the_shared_model_is_the_one_that_is_written_out(seed, deadline, discount):
    model, rng = problem(seed, deadline).model, np.random.default_rng(seed)
    outcomes = model.pair, model.probability, model.next_state, model.reward, model.terminated
    whole = Model(model.n_states, A, *outcomes, model.initial)
    policy = rng.dirichlet([1] * A, model.n_states)
    ours, theirs = (exact.PolicyEvaluation(each, policy, discount) for each in (model, whole))
    for name in ("values", "q", "occupancy"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    np.testing.assert_array_equal(model.live, whole.live)


def test_the_optimum_is_the_best_of_all_policies_for_each_step():
    p, r, _ = arrays(2)
    values, states = [], np.arange(S)
    for first, second in itertools.product(itertools.product(range(A), repeat=S), repeat=2):
        values.append(np.mean(r[states, first] + p[states, first] @ r[states, second]))
    assert problem(2, 2).optimal_value(1.0) == pytest.approx(max(values))


@pytest.mark.parametrize("algorithm", ["value-iteration", "policy-iteration"])
@given(seed=st.integers(0, 999), gamma=st.sampled_from([0.5, 1.0]))
def test_the_planners_do_backward_induction(algorithm, seed, gamma):
    learner = learned(algorithm, problem(seed), gamma=gamma)
    assert learner.converged
    np.testing.assert_allclose(q_of(learner), optimal_q(seed, gamma), atol=1e-12)


def test_memory_does_not_grow_with_the_outcomes():
    base = load_mdp("garnet", {"states": 60, "successors": 60})
    tracemalloc.start()
    mdp = load_mdp(base, {"deadline": 200})
    run = zoo_core.train("value-iteration", mdp, **QUIET | {"diagnose": True})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.result["value"] == pytest.approx(run.result["optimal_value"])
    assert "pair" not in vars(mdp.model)
    assert peak < 8 * mdp.model.n_outcomes


ONE_HOT = {"kind": "matrix", "matrix": np.eye(S)}


@pytest.mark.parametrize("features", ["auto", ONE_HOT], ids=["table", "matrix"])
@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize(
    ("algorithm", "options", "error"),
    [
        ("api", {}, 1e-5),
        ("cpi", {"alpha": 1}, 1e-5),
        ("fqi", {"steps": 40_000}, 0.08),
        ("fqi", {"steps": 100_000, "stationary": False}, 0.08),
    ],
)
def test_fitted_methods_find_each_steps_q(algorithm, options, error, seed, features):
    learner = learned(algorithm, problem(seed), H + 2, features=features, **options)
    live = ~arrays(seed)[2]
    np.testing.assert_allclose(q_of(learner)[:, live], optimal_q(seed)[:, live], atol=error)


def test_fqi_follows_a_problem_that_changes_with_the_step():
    class Seasons(Stub):
        def step(self, action):
            return 0, float(action == self.count % 2), *super().step(action)[2:]

    def mdp():
        return Seasons(spaces.Discrete(1), spaces.Discrete(2), length=99)

    options = {"mdp_args": {"deadline": 5}, "steps": 200, "stationary": False}
    policy = zoo_core.train("fqi", mdp, **options, **QUIET).policy
    assert [policy({"step": t, "state": 0}) for t in range(5)] == [0, 1, 0, 1, 0]


def test_steps_with_few_samples_share_a_fit():
    encoder, rng = problem(0, 6).spaces.observations, np.random.default_rng(0)
    steps = np.repeat(np.arange(6), [10, 10, 4, 6, 10, 3])
    rows = np.column_stack([steps, np.zeros_like(steps)])
    regressor = RegressorSettings().build(encoder, FeatureSettings(**ONE_HOT), rng, 10)
    fitted = regressor.prepare(rows)(steps * 1.0, rng)(np.column_stack([range(7), [0] * 7]))
    np.testing.assert_allclose(fitted[:, 0], [0, 1, 2.6, 2.6, *[55 / 13] * 3], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Pendulum-v1", {"deadline": 230}),
        ("Pendulum-v1", {"deadline": 3, "num_envs": 2}),
        ("Taxi-v4", {"deadline": 3}),
        ("mountain-car", {"deadline": 3}),
        ("chain-walk", {"deadline": 130}),
    ],
)
def test_an_episode_shows_its_step_and_terminates_at_the_deadline(name, arguments):
    env, deadline = load_mdp(name, arguments).make_env(), arguments["deadline"]
    for _ in range(2):
        assert env.reset(seed=0)[0]["step"] == 0
        for step in range(1, deadline + 1):
            action = 0 if env.action_space.shape == () else np.zeros(1, np.float32)
            observation, _, terminated, truncated, _ = env.step(action)
            assert observation in env.observation_space
            assert (observation["step"], terminated, truncated) == (step, step == deadline, False)


@pytest.mark.parametrize("name", ["inventory", "FrozenLake-v1"])
def test_played_returns_agree_with_the_exact_sum(name):
    run = zoo_core.train("value-iteration", name, mdp_args={"deadline": 20}, **QUIET)
    result = zoo_core.evaluate(run, episodes=400)
    assert abs(result["return_mean"] - result["value"]) < 3 * result["return_std"] / 20


def test_a_policy_without_the_step_runs_under_a_deadline_and_earns_less():
    run = zoo_core.train("value-iteration", "inventory", **QUIET)
    result = zoo_core.evaluate(run, mdp_args={"deadline": 3}, episodes=2, gamma=1)
    shop = load_mdp("inventory")
    moves, rewards = exact.chain(shop.model, shop.table(run.policy))
    total = shop.model.initial @ (rewards + moves @ (rewards + moves @ rewards))
    assert result["value"] == pytest.approx(total)
    assert result["value"] < result["optimal_value"] - 1


def test_a_table_names_the_step_when_it_meets_a_later_deadline():
    run = zoo_core.train("value-iteration", "inventory", mdp_args={"deadline": 2}, **QUIET)
    with pytest.raises(InputError, match=r"table: observation\['step'\], Box\(0, 2"):
        zoo_core.evaluate(run, mdp_args={"deadline": 4})


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("fqi", {"access": "online", "samples": 300}),
        ("api", {"samples": 1200, "regressor": "ridge"}),
        ("cpi", {"n_envs": 32, "rollout_steps": 32, "regressor": "ridge", "sweeps": 1}),
    ],
)
def test_a_policy_for_each_step_resumes_and_exports(zoo, algorithm, options):
    import onnxruntime

    options = options | QUIET | {"mdp_args": {"deadline": 3}}
    whole = zoo_core.train(algorithm, "pendulum-balance", presets=False, iterations=2, **options)
    part = zoo_core.train(algorithm, "pendulum-balance", presets=False, iterations=1, **options)
    assert policy_bytes(zoo_core.resume(part, iterations=2).path) == policy_bytes(whole.path)
    assert zoo("export", whole.path, "--format onnx --out policy.onnx").status == 0
    mdp = load_mdp("pendulum-balance", {"deadline": 3})
    states = mdp.sample_states(50, np.random.default_rng(0))
    session = onnxruntime.InferenceSession("policy.onnx")
    found = dict(
        zip((o.name for o in session.get_outputs()), session.run(None, states), strict=True)
    )
    expected = whole.policy.probabilities(mdp.spaces.observations.encode_batch(states))
    chosen = np.eye(3)[found["action"]]
    np.testing.assert_allclose(found.get("probabilities", chosen), expected, atol=1e-6)


def test_a_dict_keeps_its_keys_and_a_factory_its_own_deadline():
    space = spaces.Dict(action_mask=spaces.MultiBinary(2), x=spaces.Discrete(3))
    mdp = load_mdp(lambda: Stub(space, spaces.Discrete(2)), {"deadline": 2})
    assert list(mdp.observation_space) == ["step", "action_mask", "x"]
    own = load_mdp(lambda deadline: Stub(space, spaces.Discrete(deadline)), {"deadline": 2})
    assert (own.observation_space, own.action_space.n) == (space, 2)


@pytest.mark.parametrize(
    ("mdp", "arguments", "message"),
    [
        ("garnet", {"deadline": 0}, "positive integer"),
        ("garnet", {"deadline": 2.5}, "positive integer"),
        ("garnet", {"deadline": 10**13}, "GB of memory"),
        ("garnet", {"deadline": 9, "max_episode_steps": 5}, "cut after 5 steps"),
        (lambda: gymnasium.make("CartPole-v1"), {"deadline": 600}, "cut after 500 steps"),
        (lambda: Stub(spaces.Dict(step=spaces.Discrete(2)), spaces.Discrete(2)), {}, "one already"),
    ],
)
def test_a_deadline_that_cannot_hold_is_refused(mdp, arguments, message):
    with pytest.raises(InputError, match=message):
        load_mdp(mdp, {"deadline": 3} | arguments)
