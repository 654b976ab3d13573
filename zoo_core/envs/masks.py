"""Reads the action masks of an environment: from its info, `action_masks` or its observation."""

import inspect
from collections.abc import Callable, Mapping, Sized
from functools import partial
from typing import Any, TypeGuard

import gymnasium
import numpy as np

from zoo_core.arrays import Array
from zoo_core.envs.wrappers import Env, layers
from zoo_core.errors import InputError
from zoo_core.spaces.masks import MASK_KEY, ObservedMasks
from zoo_core.spaces.pair import Spaces

METHOD = "action_masks()"
ONLY_INFO, MOST_SEEN = [MASK_KEY], 64
INFO_KEYS = (MASK_KEY, METHOD)
LAST_MASK = "_zoo_last_mask"
PROBE_ACTIONS = 100


def mask_source(env: Env, attributes: bool = True) -> Callable[[], Any] | None:
    """What gives the outermost mask that neither the info nor the observation carries.

    That is `action_masks`, or the key `action_mask` of an observation that a wrapper takes apart.
    """
    if isinstance(getattr(env, "action_space", None), gymnasium.spaces.Box):
        return None
    stack: list[Any] = layers(env)
    for depth, layer in enumerate(stack):
        source = own_masks(layer, attributes)
        if source is None and _observes_masks(layer) and not _observes_masks(env):
            source = _watch(layer)
        if source is not None:
            for above in filter(_may_renumber, stack[:depth]):
                vars(above)["action"] = partial(_unchanged, above)
            return source
    return None


def refuse_renumbering(env: Env) -> None:
    """Try the wrappers of a spare environment, so that most are refused before a run opens."""
    if mask_source(env, attributes=False):
        for layer in filter(_may_renumber, layers(env)):
            try:
                for _ in range(PROBE_ACTIONS):
                    layer.action(layer.action_space.sample())
            except InputError:
                raise
            except Exception:
                continue  # It needs an episode, in which every action is checked.


def own_masks(layer: Any, attributes: bool) -> Callable[[], Any] | None:
    """What gives this layer's `action_masks`, if it has them."""
    found: Callable[[], Any] | Sized | None
    if isinstance(getattr(type(layer), "action_masks", None), property):
        found = layer.action_masks if attributes else None  # It may fail before a reset.
    else:
        found = getattr(layer, "action_masks", None)
    if callable(found):
        return found if _needs_no_argument(found) else None
    by_key = isinstance(getattr(layer, "action_space", None), gymnasium.spaces.Dict)
    tables = str if by_key else Mapping | str
    is_mask = attributes and isinstance(found, Sized) and not isinstance(found, tables)
    return partial(getattr, layer, "action_masks") if is_mask else None


def _observes_masks(layer: Env) -> bool:
    space = getattr(layer, "observation_space", None)
    return isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces


def _watch(layer: Any) -> Callable[[], Any]:
    """Keep the mask of its last observation. A new wrapper would hide the layer's attributes."""
    if not hasattr(layer, LAST_MASK):
        setattr(layer, LAST_MASK, None)
        layer.reset, layer.step = (partial(_noting, layer, f) for f in (layer.reset, layer.step))
    return partial(getattr, layer, LAST_MASK)


def _noting(layer: Env, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    outcome = method(*arguments, **options)
    setattr(layer, LAST_MASK, outcome[0][MASK_KEY])
    return outcome


def _may_renumber(layer: Env) -> TypeGuard[gymnasium.ActionWrapper[Any, Any, Any]]:
    sticky = isinstance(layer, gymnasium.wrappers.StickyAction)
    return isinstance(layer, gymnasium.ActionWrapper) and not sticky


def _unchanged(layer: Any, action: Any) -> Any:
    name, given = type(layer).__name__, _numbers(action)
    converted = type(layer).action(layer, action)
    if _numbers(converted) != given:
        raise InputError(
            f"{name} changes the actions, and the action mask lies beneath it, so the mask is for "
            f"other actions than the policy's. Give {name} an {METHOD} of its own."
        )
    return converted


def _numbers(action: Any) -> list[Any]:
    if isinstance(action, Mapping | tuple):
        items = action.values() if isinstance(action, Mapping) else action
        return [number for item in items for number in _numbers(item)]
    return list(np.ravel(action).tolist())


def _needs_no_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:
        pass  # A compiled method may have no signature.
    return True


def _is_flat(mask: Any) -> TypeGuard[Array]:
    return (
        type(mask) is np.ndarray
        and mask.ndim == 1
        and mask.dtype.kind != "O"
        and len(mask) <= MOST_SEEN
    )


class MaskReader:
    """An action is allowed if each of the environment's masks allows it."""

    def __init__(self, spaces: Spaces) -> None:
        self._decoder = spaces.actions
        self._observed = ObservedMasks.of(spaces)
        self._keys: list[str] | None = None
        self._seen: dict[tuple[object, bytes], Array | None] = {}
        self.expected = True
        """False once the first reset has shown that there are no masks."""

    def at_reset(self, info: Mapping[str, Any], row: Array) -> Array | None:
        """The mask at the start of an episode, or None if the environment has none."""
        if self._keys is None:
            self._keys = [key for key in INFO_KEYS if info.get(key) is not None]
        mask = self.after_step(info, row, False, False)
        self.expected = mask is not None
        return mask

    def after_step(
        self, info: Mapping[str, Any], row: Array, terminated: bool, truncated: bool
    ) -> Array | None:
        """At an end, where no action follows, a mask may be missing or allow nothing."""
        given, alone = info.get(MASK_KEY), self._observed is None and info.get(METHOD) is None
        if terminated or truncated or not (alone and self._keys == ONLY_INFO and _is_flat(given)):
            return self._read(info, row, terminated, truncated)
        # Few masks are different, and looking one up takes a fifth of the time of checking it.
        if (mask := self._seen.get(key := (given.dtype, given.tobytes()))) is None:
            mask = self._read(info, row, False, False)
            if len(self._seen) < MOST_SEEN:
                self._seen[key] = mask
        return mask

    def _read(
        self, info: Mapping[str, Any], row: Array, terminated: bool, truncated: bool
    ) -> Array | None:
        if self._decoder.continuous:
            return None
        decoder, keys, mask = self._decoder, self._keys or (), None
        for key in INFO_KEYS:
            given = info.get(key)
            missing = given is None and key in keys and not terminated and not truncated
            if missing or (given is not None and key not in keys):
                where = "be in the info of" if key == MASK_KEY else "give a mask after"
                raise InputError(f"{key} must {where} every reset and every step, or of none")
            if given is not None and not terminated:
                allowed = decoder.read_mask(given, key)
                mask = allowed if mask is None else mask & allowed
        if self._observed is not None and not terminated:
            allowed = self._observed(row[None])[0]
            mask = allowed if mask is None else mask & allowed
        if mask is not None and decoder.allows_some(mask):
            return mask
        if mask is not None and not truncated:
            raise InputError(f"{MASK_KEY} allows no action")
        return np.ones(decoder.n_actions, bool) if keys or self._observed else None
