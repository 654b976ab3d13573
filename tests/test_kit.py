"""The conformance kit, against learners that are broken in each way that it looks for."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import zoo_core
from tests.support import QLearner, QSettings
from zoo_core.functions import Table
from zoo_core.plugin import Algorithm, Budget
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_core.testing import CheckFailed, checks_for


def failures(learner, access="online"):
    budget = Budget(steps=1200) if access == "online" else Budget(iterations=2)
    algorithm = Algorithm("sample", learner, "", "tests", {access: budget}, observations="finite")
    found = {}
    for check in checks_for(algorithm):
        try:
            check()
        except CheckFailed as failure:
            found[check.name.partition(" (")[0]] = str(failure)
    return found


class Undescribed(QLearner):
    class settings_class(QSettings):  # noqa: N801
        momentum: float = 0.9


class Unwritable(QLearner):
    class settings_class(QSettings):  # noqa: N801
        shape: object = zoo_core.setting([1, None], "A list with a hole")


class OutOfRange(GreedyPolicy):
    def act(self, observations, masks=None, rng=None):
        return super().act(observations, masks) - 2


class BadActions(QLearner):
    @property
    def policy(self):
        return OutOfRange(self.source.spaces, Table(self.encoder, self.q.copy()))


class BadMetric(QLearner):
    def step(self):
        return super().step() | {"mean_of_nothing": np.nan}


class Unseeded(QLearner):
    def act(self, observations, masks):
        return np.random.default_rng().integers(2, size=1)


class SeedsNumpy(QLearner):
    def act(self, observations, masks):
        np.random.seed(0)
        return super().act(observations, masks)


class DrawsFromRandom(QLearner):
    def step(self):
        return super().step() | {"noise": random.random()}


class SharesItsTable(QLearner):
    @property
    def policy(self):
        return GreedyPolicy(self.source.spaces, Table(self.encoder, self.q))


@dataclass(eq=False)
class Flippable(GreedyPolicy):
    kind = "flippable"
    sign = -1

    def act(self, observations, masks=None, rng=None):
        return (self.sign * self.scores(observations)).argmax(axis=1)


class LosesAField(QLearner):
    @property
    def policy(self):
        policy = Flippable(self.source.spaces, Table(self.encoder, self.q.copy()))
        policy.sign = 1
        return policy


class Forgetful(QLearner):
    count = 0

    def step(self):
        self.count += 1
        self.q += 1e-6 * self.count
        return super().step()


class LearnsNothing(QLearner):
    def step(self):
        self.source.collect(self.act, 100)
        return {}


class StopsAtTheLimit(QLearner):
    def continues(self, batch):
        return ~batch.ended


class NeverStops(QLearner):
    def continues(self, batch):
        return np.ones(len(batch))


class ScalesTheLog(zoo_core.Learner):
    def step(self):
        self.source.data.transitions.rewards = self.source.data.transitions.rewards * 2
        return {}

    @property
    def policy(self):
        return UniformPolicy(self.source.spaces)


def test_a_sound_learner_passes():
    assert failures(QLearner) == {}


@pytest.mark.parametrize(
    ("learner", "check", "advice"),
    [
        (Undescribed, "settings are described", "Declare momentum"),
        (Unwritable, "settings survive the config file", "Give shape"),
        (SeedsNumpy, "global generators are untouched", "numpy.random"),
        (DrawsFromRandom, "global generators are untouched", "generator of random"),
        (SharesItsTable, "earlier policies stay as they were", "Copy arrays"),
        (LosesAField, "saving and loading change nothing", "dataclass fields"),
        (Forgetful, "resuming changes nothing", "remembers"),
        (StopsAtTheLimit, "truncation bootstraps", "next_observations"),
    ],
)
def test_a_narrow_fault_fails_its_own_check_alone(learner, check, advice):
    found = failures(learner)
    assert list(found) == [check]
    assert advice in found[check]


@pytest.mark.parametrize(
    ("learner", "check", "advice"),
    [
        (BadActions, "actions are valid and metrics finite", "action"),
        (BadMetric, "actions are valid and metrics finite", "mean_of_nothing is nan"),
        (Unseeded, "same seed gives same policy", "self.rng"),
        (LearnsNothing, "learns a tiny problem", "best action"),
        (NeverStops, "termination does not bootstrap", "reward alone"),
    ],
)
def test_a_wide_fault_fails_its_check(learner, check, advice):
    assert advice in failures(learner)[check]


def test_changing_the_dataset_fails():
    assert "Copy an array" in failures(ScalesTheLog, "dataset")["given data is untouched"]


def test_the_command_exits_with_1_and_says_what_to_fix(zoo):
    answer = zoo("check", f"{__file__}:BadMetric")
    assert answer.status == 1
    assert "FAILED  actions are valid" in answer.out
