from pathlib import Path

import numpy as np
import pytest

from zoo_core import InputError, load_dataset
from zoo_core.columns import Columns


class Logs:
    """Reads text as a file."""

    def read(self, text, spaces=None, name="log.csv", **columns):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(name, Columns(**columns), spaces)

    def refusal(self, text, spaces=None, **columns):
        with pytest.raises(InputError) as caught:
            self.read(text, spaces, **columns)
        return str(caught.value)

    def steps(self, dataset):
        """(observation, action, reward, next observation, end), in the user's terms."""
        steps, encoder = dataset.transitions, dataset.spaces.observations
        now, later = (
            [row[0] if len(row) == 1 else row for row in zip(*map(list, columns), strict=True)]
            for columns in map(encoder.to_columns, (steps.observations, steps.next_observations))
        )
        actions = dataset.spaces.actions.decode_batch(steps.actions).tolist()
        ends = np.where(steps.terminated, "end", np.where(steps.truncated, "cut", "")).tolist()
        return list(zip(now, actions, steps.rewards.tolist(), later, ends, strict=True))

    def assert_same(self, found, expected):
        assert found.spaces == expected.spaces
        assert found.transitions.arrays().keys() == expected.transitions.arrays().keys()
        for name, array in expected.transitions.arrays().items():
            np.testing.assert_allclose(getattr(found.transitions, name), array, 1e-6, 1e-7)


@pytest.fixture
def logs():
    return Logs()
