import numpy as np
import pytest
from gymnasium import spaces

from zoo_core import InputError
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Labels, Spaces
from zoo_core.translation import translate

ENVIRONMENT = Spaces.of(spaces.Discrete(4), spaces.Discrete(3, start=-1))


def learned(observation_space, origin):
    """Takes 1 in its first state and -1 in its second; it never saw the action 0."""
    own = Spaces.of(observation_space, Labels([1, -1]))
    policy = GreedyPolicy(own, Table(own.observations, np.eye(2)))
    policy.origin = origin
    return policy


@pytest.mark.parametrize(
    "space", [Labels([1, 2]), spaces.Discrete(2, start=1), spaces.Box(1, 2, (1,), int)]
)
def test_a_policy_from_a_log_acts_by_value_and_at_random_where_the_log_never_was(space):
    policy = translate(learned(space, {"dataset": {}}), ENVIRONMENT)
    chances = policy.probabilities(ENVIRONMENT.observations.rows())
    assert chances * 3 == pytest.approx(np.array([[1, 1, 1], [0, 0, 3], [3, 0, 0], [1, 1, 1]]))
    assert policy.predict([1, 2]) == [1, -1]
    assert policy(3, [0, 1, 0]) == policy(1, [0, 1, 0]) == 0


def test_a_policy_from_another_environment_is_refused():
    with pytest.raises(InputError, match="The policy has"):
        translate(learned(spaces.Discrete(2), {}), ENVIRONMENT)
