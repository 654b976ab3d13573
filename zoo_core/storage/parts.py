"""Turns objects into trees of arrays and numbers and back, with no pickle."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np

from zoo_core.arrays import Tree
from zoo_core.errors import InputError
from zoo_core.registry import load_target, registry
from zoo_core.storage import state_dicts
from zoo_core.storage.code import load_code, name_of
from zoo_core.storage.migrations import Migration, migrate, stamp

Code = str | Callable[..., Any]

_defined_here: dict[str, type["Part"]] = {}
_supplied: ContextVar[dict[str, Code]] = ContextVar("supplied")


class Part:
    """A dataclass that can be stored: its fields are trees or other parts.

    Register `kind` with the hook `zoo_policy_kinds`. The kind and the field names are the stored
    format: a change of the fields needs a migration. Tuples come back as lists.
    """

    kind: ClassVar[str]
    migrations: ClassVar[Mapping[str, Migration]] = {}
    """Functions from older fields to newer ones, oldest first, under names that never change."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            _defined_here[cls.kind] = cls

    def fields(self) -> dict[str, Any]:
        """What is stored."""
        assert dataclasses.is_dataclass(self)
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `fields`."""
        return cls(**fields)


def pack(value: object) -> Tree:
    """A plain tree that shares its arrays with `value`."""
    if isinstance(value, Part):
        return {"$kind": value.kind, **stamp(type(value)), **pack(value.fields())}
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"only text keys can be stored, not {list(value)[:3]}")
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, np.ndarray | str | int | float):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be stored: make it a zoo_core.Part")


def unpack(tree: Tree) -> Any:
    """The inverse of `pack`. Kinds come from the registry, never from a name in the tree."""
    if isinstance(tree, list):
        return [unpack(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    fields = {key: unpack(item) for key, item in tree.items() if key != "$kind"}
    if "$kind" not in tree:
        return fields
    kind = _find_kind(tree["$kind"])
    return kind.from_fields(migrate(kind, fields))


def holds_nan(value: object) -> bool:
    """Whether any array inside is not a number. Infinities may be meant, as in masks."""
    waiting = [value]
    for each in waiting:
        if isinstance(each, np.ndarray):
            # The first NaN counts as the least.
            if each.dtype.kind == "f" and each.size and math.isnan(each.flat[each.argmin()]):
                return True
        elif isinstance(each, Part):
            waiting += () if each.kind in ("spaces", "encoder") else each.fields().values()
        elif isinstance(each, (list, tuple, dict)):
            waiting += each.values() if isinstance(each, dict) else each
    return False


def _find_kind(kind: str) -> type[Part]:
    if kind in registry().kinds:
        found: type[Part] = load_target(registry().kinds.get(kind).target)
        return found
    if kind in _defined_here:
        return _defined_here[kind]
    raise InputError(
        f"No installed plugin provides the policy kind {kind!r}. "
        "Install the plugin that trained this policy."
    )


class Stateful:
    """Gives and takes back the attributes named in `remembers`.

    They may be trees or parts. They may also be other stateful objects, random generators,
    tensors, anything with a `state_dict`, or lists and dicts of these, which are restored in place
    and so must exist once the constructor has run.
    """

    remembers: ClassVar[tuple[str, ...]] = ()
    migrations: ClassVar[Mapping[str, Migration]] = {}
    """Functions from an older state to a newer one, as for a `Part`."""

    fixed_shapes: ClassVar[tuple[str, ...]] = ()
    """The remembered arrays that keep their shape and type. A state with others is refused."""

    def state(self) -> dict[str, Tree]:
        """An independent copy of everything that changes."""
        state = {}
        for name in self._remembered():
            try:
                state[name] = _state_of(getattr(self, name))
            except TypeError as error:
                raise TypeError(f"{type(self).__name__}.{name}: {error}") from error
        return state | stamp(type(self))

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Continue exactly where the object that gave `state` was."""
        for name in self._remembered():
            current = getattr(self, name, None)
            if name in self.fixed_shapes:
                _check_like(name, state[name], current)
            if (restored := _restored(current, state[name])) is not current:
                setattr(self, name, restored)

    def _remembered(self) -> list[str]:
        classes = reversed(type(self).__mro__)
        return list(dict.fromkeys(n for cls in classes for n in vars(cls).get("remembers", ())))


def restore(target: Stateful, state: Mapping[str, Tree]) -> None:
    """`target.restore`, for a state that any release may have stored."""
    target.restore(migrate(type(target), state))


def _check_like(name: str, stored: object, current: object) -> None:
    found, needed = (f"{a.dtype} of shape {a.shape}" for a in map(np.asarray, (stored, current)))
    if found != needed:
        raise ValueError(f"it has {name} as {found}, where this run has {needed}")


def _is_live(value: object) -> bool:
    """Whether it is restored in place."""
    if isinstance(value, list | tuple | dict):
        return any(map(_is_live, value.values() if isinstance(value, dict) else value))
    torchs = state_dicts.has_state_dict(value) or state_dicts.is_tensor(value)
    return torchs or isinstance(value, Stateful | np.random.Generator)


def _state_of(value: Any) -> Tree:
    if isinstance(value, Stateful):
        return value.state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if state_dicts.has_state_dict(value):
        return {"$state_dict": state_dicts.to_tree(value.state_dict())}
    if state_dicts.is_tensor(value):
        return state_dicts.to_tree(value)
    if not _is_live(value):
        return copy.deepcopy(pack(value))
    if isinstance(value, dict):
        return pack({key: _state_of(item) for key, item in value.items()})
    return list(map(_state_of, value))


def _restored(current: Any, state: Tree) -> Any:
    if isinstance(current, Stateful):
        restore(current, state)
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = state
    elif isinstance(state, dict) and "$state_dict" in state:
        if not state_dicts.has_state_dict(current):
            raise TypeError("a module or an optimiser must exist once the constructor has run")
        current.load_state_dict(state_dicts.from_tree(state["$state_dict"]))
    elif isinstance(state, dict) and state_dicts.TENSOR in state:
        tensor = state_dicts.from_tree(state)
        if not state_dicts.is_tensor(current) or not current.requires_grad:
            return tensor.to(getattr(current, "device", "cpu"))
        current.detach().copy_(tensor)  # An optimiser holds this very tensor.
    elif isinstance(state, dict) and "$kind" not in state:
        own = current if isinstance(current, dict) else {}
        return {key: _restored(own.get(key), item) for key, item in state.items()}
    elif isinstance(state, list):
        own = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
        items = [_restored(own.get(at), item) for at, item in enumerate(state)]
        keeps_form = isinstance(current, tuple) and _is_live(current)
        return getattr(current, "_make", tuple)(items) if keeps_form else items
    else:
        return unpack(copy.deepcopy(state))
    return current


class UserCode(Part):
    """A user's function inside a policy. The file keeps its role; the user supplies it again."""

    kind = "user-code"

    def __init__(self, role: str, code: Code) -> None:
        self.role = role
        self.function = load_code(code)
        self.name = name_of(self.function).rpartition(":")[2]
        _supplied.get({})[role] = code

    def fields(self) -> dict[str, Any]:
        """The name is stored only to remind the user."""
        return {"role": self.role, "name": self.name}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Take the function from `supplied_code`."""
        role = fields["role"]
        if role not in _supplied.get({}):
            raise InputError(
                f"This policy calls your own {role} function ({fields['name']}), and a policy "
                f"file never runs code. Supply it: load_policy(path, {role}=your_function)."
            )
        return cls(role, _supplied.get()[role])


@contextlib.contextmanager
def supplied_code(code: dict[str, Code]) -> Iterator[None]:
    """Let `UserCode` find its functions in `code`, and record new ones there."""
    token = _supplied.set(code)
    try:
        yield
    finally:
        _supplied.reset(token)
