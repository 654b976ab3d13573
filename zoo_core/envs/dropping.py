"""The parts of an observation that have no fixed size, and the `--wrap` that drops them."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium import Space, spaces

from zoo_core.envs.wrapping import as_options
from zoo_core.errors import InputError
from zoo_core.spaces.leaves import SIMPLE, Path


class DropObservation(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Leaves out nested parts, each given as a list of keys, where `FilterObservation` cannot."""

    def __init__(self, env: gymnasium.Env[Any, Any], *paths: list[Any]) -> None:
        super().__init__(env)
        self.paths = set(map(tuple, paths))
        self.observation_space = self._kept(env.observation_space, (), spaces.Dict, spaces.Tuple)

    def observation(self, observation: Any) -> Any:
        """Without those parts."""
        return self._kept(observation, (), dict, tuple)

    def _kept(self, whole: Any, path: Path, mapping: Any, sequence: Any) -> Any:
        if not any(each[: len(path)] == path for each in self.paths):
            return whole
        items = [(key, item) for key, item in _items(whole) if (*path, key) not in self.paths]
        kept = [(key, self._kept(item, (*path, key), mapping, sequence)) for key, item in items]
        return mapping(kept) if isinstance(whole, Mapping) else sequence(v for _, v in kept)


def refuse_unusable(space: Space[Any]) -> None:
    """Name each such part, if the rest would do."""
    found = dict(_unusable(space, ()))
    if not found or () in found:
        return
    if all(len(path) == 1 for path in found):
        fix = f"FilterObservation({[key for key, _ in _items(space) if (key,) not in found]})"
    else:
        fix = f"zoo_core.envs:DropObservation({', '.join(str(list(path)) for path in found)})"
    names = ["observation" + "".join(f"[{key!r}]" for key in path) for path in found]
    kinds = (
        f"{name} is a {type(part).__name__}"
        for name, part in zip(names, found.values(), strict=True)
    )
    raise InputError(
        f"{' and '.join(kinds)}, which has no fixed size. To learn without it, add: "
        f"{as_options([fix])}"
    )


def _unusable(space: Space[Any], path: Path) -> Iterator[tuple[Path, Space[Any]]]:
    """A Dict or Tuple with nothing else in it counts as one."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        found = [each for key, item in _items(space) for each in _unusable(item, (*path, key))]
        whole = found and [at for at, _ in found] == [(*path, key) for key, _ in _items(space)]
        yield from [(path, found[0][1])] if whole else found
    elif not isinstance(space, SIMPLE):
        yield path, space


def _items(whole: Any) -> list[tuple[Any, Any]]:
    return list(whole.items() if isinstance(whole, Mapping) else enumerate(whole))
