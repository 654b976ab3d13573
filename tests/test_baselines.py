"""A summary holds the return against those of random play and of the first policy."""

import gymnasium
import pytest

import zoo_core
import zoo_data


class Steps(gymnasium.Env):
    """Four steps, each of which pays its action."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time % 4, float(action), self.time == 4, False, {}


def train(*names, **options):
    return zoo_core.train(*names, track=False, diagnose=False, **options)


def test_they_are_sampled_also_with_no_diagnosis_and_the_first_policy_is_that_of_init():
    run = train("lspi", Steps, steps=8000)
    random = run.baselines["random"]
    assert abs(random["return_mean"] - 4) < 3 * random["return_error"] < 1
    assert (run.return_mean, random["episodes"]) == (8, 50)
    assert f"against {random['return_mean']:g} for random play (50 episodes) and " in str(run)
    assert train("lspi", Steps, steps=200, init=run).baselines["first"]["return_mean"] == 8


def test_on_a_model_they_are_exact():
    """Random play on the chain is in each of its four states equally often, and two of them pay."""
    run = train("policy-iteration", "chain-walk", mdp_args={"max_episode_steps": 100})
    random = run.baselines["random"]
    assert (random["return_mean"], random["value"]) == pytest.approx((50, 0.5 / (1 - run.gamma)))
    assert "against 50 for random play (exact)" in str(run)


def test_a_resumed_run_still_knows_its_first_policy():
    def stop(training):
        if training.source.iterations == 3:
            training.stop()

    options = {"steps": 2000, "population": 8, "rollout_steps": 20}
    whole = train("cem", "CartPole-v1", **options)
    resumed = zoo_core.resume(train("cem", "CartPole-v1", listeners=[stop], **options), steps=2000)
    assert resumed.baselines == whole.baselines
    assert whole.baselines["first"]["return_mean"] < whole.return_mean / 2


def test_a_predictor_is_held_against_its_first_critic_and_a_log_alone_against_nothing():
    run = train("lstd", "chain-walk", access="model")
    assert run.baselines["first"] == {"value_error": pytest.approx(5, abs=0.1)}
    assert "for the first critic" in str(run)
    log = zoo_data.collect(Steps, episodes=30)
    assert train("lspi", dataset=log, holdout=0).baselines is None
    assert train("lspi", Steps, dataset=log, holdout=0).baselines.keys() == {"random", "first"}


def test_an_environment_that_fails_under_random_play_does_not_fail_the_run():
    class Brittle(Steps):
        def step(self, action):
            assert action == 2, "Only full speed is modelled"
            return super().step(action)

    log = zoo_data.collect(Steps, episodes=30)
    run = train("lspi", Brittle, dataset=log, holdout=0, evaluations=0)
    assert (run.status, run.return_mean) == ("finished", 8)
    assert "nothing for random play (" in str(run)
    assert "Only full speed is modelled" in str(run)
