"""Reads the action masks of a `VectorEnv`: from its info, `action_masks` or its observations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import vector

from zoo_core.arrays import Array
from zoo_core.envs.masks import METHOD, own_masks
from zoo_core.envs.wrappers import layers
from zoo_core.errors import InputError
from zoo_core.spaces.masks import MASK_KEY, ObservedMasks
from zoo_core.spaces.pair import Spaces


class VectorMasks:
    """An action is allowed if each of the masks allows it. Make it after the first reset."""

    def __init__(self, env: Any, spaces: Spaces, info: Mapping[str, Any]) -> None:
        self._decoder, self._count = spaces.actions, env.num_envs
        masked = bool(spaces.actions.n_actions)
        self._in_info = masked and info.get(MASK_KEY) is not None
        self._method = _method_of(env, attributes=not self._in_info) if masked else None
        self._observed = ObservedMasks.of(spaces)
        self.present = bool(self._in_info or self._method or self._observed)
        for layer in layers(env) if self.present else ():
            if own_masks(layer, True):
                break
            if isinstance(layer, vector.VectorActionWrapper):
                name = type(layer).__name__
                raise InputError(f"{name} changes the actions, and needs an {METHOD} of its own")

    def read(self, info: Mapping[str, Any], rows: Array, needed: Array, live: bool = True) -> Array:
        """Of each environment. Where none is `needed`, it may be missing or allow nothing.

        `live` is false for the last states of episodes that were reset already.
        """
        decoder = self._decoder
        masks = np.ones((self._count, decoder.n_actions), bool)
        if self._in_info:
            given = info.get(MASK_KEY)
            has = np.broadcast_to(info.get("_" + MASK_KEY, given is not None), needed.shape)
            if (needed & ~has).any():
                raise InputError(f"{MASK_KEY} must be in the info of every reset and every step")
            if given is not None:
                masks[has] = self._stacked(given, MASK_KEY, has)
        if self._method is not None and live:
            masks &= self._stacked(self._method(), METHOD, np.ones(self._count, bool))
        if self._observed is not None:
            masks &= self._observed(rows)
        if (dead := decoder.dead_ends(masks)).any():
            if (dead & needed).any():
                raise InputError(f"{MASK_KEY} allows no action")
            masks[dead] = True
        return masks

    def refuse_new(self, info: Mapping[str, Any]) -> None:
        """A mask that the first reset lacked would otherwise be ignored."""
        if not self._in_info and self._decoder.n_actions and info.get(MASK_KEY) is not None:
            raise InputError(f"{MASK_KEY} must be in the info of every reset and step, or of none")

    def _stacked(self, given: Any, name: str, has: Array) -> Array:
        # Gymnasium gathers masks that are not arrays one by one.
        if isinstance(given, list) or getattr(given, "dtype", None) == object:  # noqa: E721
            masks = [self._decoder.read_mask(given[at], name) for at in np.flatnonzero(has)]
            return np.array(masks, bool).reshape(len(masks), self._decoder.n_actions)
        stack = self._decoder.read_masks(given, name)
        if len(stack) != self._count:
            raise InputError(f"{name} has {len(stack)} rows, for {self._count} environments")
        return np.asarray(stack[has])


def _method_of(env: Any, attributes: bool) -> Callable[[], Any] | None:
    return next(filter(None, (own_masks(layer, attributes) for layer in layers(env))), None)


def refuse_hidden_masks(env: Any) -> None:
    """A vector wrapper may take apart the observation that holds them."""
    observing = [
        MASK_KEY in getattr(each.single_observation_space, "spaces", ()) for each in layers(env)
    ]
    if any(observing) and not observing[0]:
        raise InputError(
            f"{type(layers(env)[observing.index(True) - 1]).__name__} hides the observation's "
            f"{MASK_KEY}, so forbidden actions would be taken. Remove it, since zoo reads a Dict "
            f"as it is, or put the mask in the info."
        )
