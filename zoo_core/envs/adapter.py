"""A user's environment as the core steps it: its spaces are seeded, and masks come in its info."""

import gc
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from zoo_core.envs.masks import METHOD, mask_source
from zoo_core.envs.wrappers import Env, layers, stepping_layer
from zoo_core.errors import InputError
from zoo_core.spaces.masks import MASK_KEY

SPACES = ("observation_space", "action_space", "_observation_space", "_action_space")


class SpaceGenerator(np.random.Generator):
    """Takes the seed `pending` on its next use, so an episode that never samples pays nothing."""

    pending: int | None = None

    def __getattribute__(self, name: str) -> Any:
        get = super().__getattribute__
        if (seed := get("pending")) is not None:
            self.pending = None
            # The 1 parts it from `env.np_random`, which has the same seed.
            get("bit_generator").state = np.random.PCG64([seed, 1]).state
        return get(name)


class Adapter:
    """With a `limit`, the caller truncates episodes there."""

    def __init__(self, env: Env, limit: int | None = None) -> None:
        self.env, self._stepped = env, env if limit is None else stepping_layer(env, limit)
        self.direct: Adapter | Env = self._stepped
        """Its `step` does the same, and costs nothing more where there is no mask to ask for."""
        self._mask = mask_source(env, attributes=False)
        self._is_new = True
        self._generator = seed_spaces(env)

    def reset(self, *, seed: int | None) -> Any:
        """Start an episode, in which what its spaces sample also follows from the seed."""
        if seed is not None:
            self._generator.pending = seed
        outcome = self.env.reset(seed=seed)
        if not (isinstance(outcome, tuple | list) and isinstance(outcome[-1], Mapping)):
            raise InputError("reset must return (observation, info)")
        if self._is_new:
            self._is_new = False
            # The reset may have set the attribute. Beside a mask in the info it may be a table.
            self._mask = mask_source(self.env, attributes=MASK_KEY not in outcome[-1])
            self.direct = self if self._mask else self._stepped
        return self._with_mask(outcome) if self._mask else outcome

    def close(self) -> None:
        """Close the environment."""
        self.env.close()

    def render(self) -> Any:
        """The environment's picture."""
        return self.env.render()

    def step(self, action: Any) -> Any:
        """What the environment gives."""
        outcome = self._stepped.step(action)
        plain = not self._mask or len(outcome) != 5 or outcome[2]
        return outcome if plain else self._with_mask(outcome)

    def _with_mask(self, outcome: Any) -> Any:
        assert self._mask is not None
        return *outcome[:-1], {**(outcome[-1] or {}), METHOD: self._mask()}


def seed_spaces(env: Env) -> SpaceGenerator:
    """Give it copies of its spaces, which its class may share, that sample from one generator."""
    rng, copies = SpaceGenerator(np.random.PCG64(0)), dict[int, Any]()

    def own(space: Any) -> Any:
        if id(space) not in copies:
            copies[id(space)] = copied = object.__new__(type(space))
            for name, value in vars(space).items():  # See `_attributes` for why not `copy`.
                setattr(copied, name, value)
            copied._np_random = rng
            if isinstance(space, gymnasium.spaces.Dict):
                copied.spaces = {key: own(item) for key, item in space.spaces.items()}
            elif isinstance(space, gymnasium.spaces.Tuple):
                copied.spaces = tuple(map(own, space.spaces))
        return copies[id(space)]

    found = [
        (layer, name, value)
        for layer in layers(env)
        for name, value in _attributes(layer).items()
        if isinstance(value, gymnasium.Space)
    ]
    for layer, name, space in found:
        setattr(layer, name, own(space))
    return rng


def _attributes(layer: Env) -> dict[str, Any]:
    """Once `vars` has seen an object, CPython reads its attributes more slowly, at every step."""
    found = {name: value for cls in type(layer).__mro__[::-1] for name, value in vars(cls).items()}
    usual = {name: getattr(layer, name, None) for name in SPACES if name not in found}
    held = [v for r in gc.get_referents(layer) for v in (r.values() if type(r) is dict else [r])]
    counts = [sum(isinstance(v, gymnasium.Space) for v in each) for each in (held, usual.values())]
    return found | (usual if counts[0] == counts[1] else vars(layer))
