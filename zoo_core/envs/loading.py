"""Finds the MDP that a user names."""

import contextlib
import functools
import inspect
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from zoo_core.arrays import require_memory
from zoo_core.envs import wrapping
from zoo_core.envs.arguments import record, revive
from zoo_core.envs.deadlines import with_deadline
from zoo_core.envs.dropping import refuse_unusable
from zoo_core.envs.global_generators import seeded
from zoo_core.envs.gym_mdp import GymMDP, from_environment
from zoo_core.envs.packages import is_registered, why_unregistered
from zoo_core.envs.vector_mdp import SIZE, VectorMDP, copies_of
from zoo_core.errors import InputError, did_you_mean
from zoo_core.mdp import MDP, TabularMDP
from zoo_core.registry import first_party, load_target, registry
from zoo_core.storage.code import IN_MEMORY, load_code, load_module, name_of, refuse_in_memory

MDPLike = str | os.PathLike[str] | MDP | Callable[..., Any] | gymnasium.vector.VectorEnv
NPZ_KEYS = ("P", "R", "initial", "terminal")


def load_mdp(
    mdp: MDPLike, arguments: Mapping[str, Any] | None = None, wrap: wrapping.Wrappers = None
) -> MDP:
    """From a registered name, a Gymnasium id, `path.py:factory`, an `.npz` model or a factory.

    A factory may make a `VectorEnv`, and one may be given itself. A Gymnasium id gives one with
    the argument `num_envs`. Every MDP takes the arguments `max_episode_steps` and `deadline`.
    `wrap` has Gymnasium wrappers, innermost first: texts such as `FrameStackObservation(4)`, or
    functions of an environment.
    """
    if isinstance(mdp, gymnasium.Env):
        raise InputError(
            "Give a function that makes the environment, such as `lambda: MyEnv()`: "
            "learning and evaluation each need their own."
        )
    arguments = {key: revive(value) for key, value in (arguments or {}).items()}
    wrappers = wrapping.listed(wrap)
    wrapper_names = tuple(wrapping.recorded(wrappers))
    if isinstance(mdp, MDP):
        if arguments.keys() - {"deadline"}:
            raise InputError("An MDP that is already built takes no arguments but deadline.")
        mdp.name = mdp.name or IN_MEMORY + type(mdp).__name__
        built = mdp if wrapper_names in ((), mdp.wrappers) else _wrapped(mdp, wrappers, mdp.name)
        return _ending_at(built, _steps(arguments, "deadline"))
    limit = _steps(arguments, "max_episode_steps")
    name = name_of(os.fspath(mdp) if isinstance(mdp, os.PathLike) else mdp)
    if isinstance(mdp, gymnasium.vector.VectorEnv):
        name, mdp = name_of(mdp.unwrapped), copies_of(mdp)
    elif not (callable(mdp) or isinstance(mdp, str | os.PathLike)):
        raise InputError(
            f"A {type(mdp).__name__} is no MDP: give a name, or a function that makes one."
        )
    # With a fixed seed, a name gives the same MDP to every run, evaluation and process.
    with seeded(0):
        factory = mdp if callable(mdp) else _factory(name)
    own, deadline = dict(arguments), None
    if "deadline" in own and not _has_a_deadline(factory):
        deadline = _steps(own, "deadline")
        del own["deadline"]
        if deadline and getattr(factory, "func", None) is _make:
            own["max_episode_steps"] = limit or deadline
    with seeded(1):
        built = _build(factory, own, name, wrappers)
    built.name = str(Path(name).expanduser().resolve()) if name.endswith(".npz") else name
    built.wrappers = wrapper_names
    built.max_episode_steps = limit or built.max_episode_steps
    refuse_unusable(built.observation_space)
    built = _ending_at(built, deadline, limit)
    if IN_MEMORY not in str([name, record(arguments), wrapper_names]):
        built.recipe = (built.name, arguments, wrapper_names)
    built.spaces  # noqa: B018 - refuses an unusable space now.
    return built


def _steps(arguments: Mapping[str, Any], key: str) -> int | None:
    if (count := arguments.get(key)) is not None and (type(count) is not int or count < 1):
        raise InputError(f"{key} is {count!r}: it should be a positive integer.")
    return count


def _has_a_deadline(factory: Any) -> bool:
    """Whether it has an argument of its own by that name."""
    if getattr(factory, "func", None) is _make:
        spec = gymnasium.registry[factory.args[0]]
        if "deadline" in spec.kwargs:
            return True
        factory = spec.entry_point or spec.vector_entry_point
    try:
        made = load_env_creator(factory) if isinstance(factory, str) else factory
        return "deadline" in inspect.signature(made).parameters
    except Exception:
        return False  # Making it will say what is wrong.


def _ending_at(mdp: MDP, deadline: int | None, limit: int | None = None) -> MDP:
    """The deadline replaces a step limit that zoo keeps, but not one inside the environment."""
    if deadline is None:
        return mdp
    limit = mdp.max_episode_steps if isinstance(mdp, GymMDP | VectorMDP) else limit
    if limit and limit < deadline:
        raise InputError(
            f"deadline is {deadline}, and episodes are cut after {limit} steps, before it. "
            "Lower the deadline, or raise that limit."
        )
    ending = with_deadline(mdp, deadline)
    ending.name, ending.wrappers = mdp.name, mdp.wrappers
    return ending


def is_safe_name(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether a policy file may name this MDP. A stranger's environment might run its arguments."""
    spec = gymnasium.registry[name] if is_registered(name) else None
    stock = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
    return name in registry().mdps or stock or (spec is not None and not arguments)


def _factory(name: str) -> Callable[..., Any]:
    refuse_in_memory(name)
    if name in registry().mdps:
        registered: Callable[..., Any] = load_target(registry().mdps.get(name).target)
        return registered
    if name.endswith(".npz"):
        return functools.partial(_read_npz, Path(name).expanduser())
    if name.endswith(".py"):
        raise InputError(f"Name the function or class that makes the environment: {name}:NAME")
    if name not in gymnasium.registry and os.path.isfile(name):  # noqa: PTH113 - it never raises.
        raise InputError(f"{name} is no MDP. If it is a log, give it as --dataset {name}")
    place, _, gym_id = name.rpartition(":")
    if place:
        module = load_module(place)
        if gym_id.isidentifier() and (hasattr(module, gym_id) or gym_id not in gymnasium.registry):
            return load_code(name)
    if not is_registered(gym_id):
        known = () if name in first_party("MDP") else tuple(gymnasium.registry)
        message = why_unregistered(gym_id) or registry().mdps.missing(gym_id, known)
        if message.endswith("'.") and not place and re.search(r"-v\d+$", gym_id):
            message += f" If importing a package registers it, write PACKAGE:{gym_id}"
        raise InputError(message)
    # The core checks every step itself, and says more than Gymnasium's first-step checker.
    return functools.partial(_make, gym_id)


def _make(gym_id: str, **arguments: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if SIZE in arguments or gymnasium.registry[gym_id].entry_point is None:
            return gymnasium.make_vec(gym_id, **arguments)
        return gymnasium.make(gym_id, **{"disable_env_checker": True, **arguments})


def _build(
    factory: Callable[..., Any], arguments: dict[str, Any], name: str, wrappers: list[Any]
) -> MDP:
    parameters = inspect.signature(factory).parameters
    if getattr(factory, "func", None) is not _make and "max_episode_steps" not in parameters:
        arguments.pop("max_episode_steps", None)
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            known = list(dict.fromkeys([*parameters, "max_episode_steps", "deadline"]))
            hint = did_you_mean(key, known) or f" It takes: {', '.join(known)}."
            raise InputError(f"{name} has no argument {key!r}.{hint}")
    if SIZE in parameters and parameters[SIZE].default is inspect.Parameter.empty:
        arguments.setdefault(SIZE, 1)
    if type(size := arguments.get(SIZE, 1)) is not int or size < 1:
        raise InputError(f"{SIZE} is {size!r}: it should be a positive integer.")
    require_memory(size * 1000, f"{size:,} environments")
    by_id = getattr(factory, "func", None) is _make
    factory = functools.partial(factory, **arguments)
    if by_id and SIZE in arguments and wrappers:  # Most wrappers take only one environment.
        each = [functools.partial(wrapping.wrap, wrappers=wrappers)]
        factory = functools.partial(factory, vectorization_mode="sync", wrappers=each)
    elif wrappers:
        factory = functools.partial(_make_wrapped, factory, wrappers)
    try:
        built = factory()
        if isinstance(built, gymnasium.vector.VectorEnv):
            return _from_vector_env(factory, built, SIZE in {*parameters, *arguments}, by_id, name)
        if isinstance(built, gymnasium.Env):
            other = factory()
            if other.unwrapped is built.unwrapped:
                raise InputError(f"{name} returns the same environment each time: make a new one.")
            with contextlib.closing(built), contextlib.closing(other):
                return from_environment(factory, built, other)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not make {name}: {type(error).__name__}: {error}") from error
    if not isinstance(built, MDP):
        raise InputError(f"{name} gave a {type(built).__name__}, not a Gymnasium environment.")
    return _wrapped(built, wrappers, name) if wrappers else built


def _from_vector_env(
    factory: Callable[..., Any], env: Any, resizable: bool, alike: bool, name: str
) -> MDP:
    with contextlib.closing(env):
        other = factory(**({SIZE: 1} if resizable else {}))
        if other.unwrapped is env.unwrapped:
            raise InputError(f"{name} returns the same environment each time: make a new one.")
        with contextlib.closing(other):
            return VectorMDP(factory, env, resizable and other.num_envs == 1, alike)


def _make_wrapped(factory: Callable[..., Any], wrappers: list[Any], /, **options: Any) -> Any:
    made = factory(**options)
    is_env = isinstance(made, gymnasium.Env | gymnasium.vector.VectorEnv)
    return wrapping.wrap(made, wrappers) if is_env else made


def _wrapped(mdp: MDP, wrappers: list[Any], name: str) -> MDP:
    """Wrappers may change anything, so it is known only through its environments."""
    if isinstance(mdp, VectorMDP):
        built = _build(mdp.factory, {SIZE: mdp.num_envs} if mdp.resizable else {}, name, wrappers)
    else:
        built = _build(mdp.make_env, {}, name, wrappers)
    limits = filter(None, (mdp.max_episode_steps, built.max_episode_steps))
    built.discount, built.max_episode_steps = mdp.discount, min(limits, default=None)
    built.name, built.wrappers = name, (*mdp.wrappers, *wrapping.recorded(wrappers))
    return built


def _read_npz(path: Path, /) -> TabularMDP:
    from zoo_core.model import Model

    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()), str(path))
        with np.load(path, allow_pickle=False) as file:
            for key in set(file.files).difference(NPZ_KEYS):
                if hint := did_you_mean(key, NPZ_KEYS):
                    raise InputError(f"It has an array {key!r}.{hint}")
            if missing := [key for key in NPZ_KEYS[:2] if key not in file]:
                raise InputError(f"It has no array {missing[0]!r}, only {file.files}.")
            arrays = {key.lower(): file[key].astype(float) for key in NPZ_KEYS if key in file}
        return TabularMDP(Model.from_arrays(**arrays))
    except (OSError, ValueError, zipfile.BadZipFile, MemoryError) as error:
        raise InputError(f"{path} is not a usable model. {error}") from error
