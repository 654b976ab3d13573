"""Finds the Python values that a function reads.

Globals and closures are found in the code of each function that is reached, and attributes by
listening while it runs.
"""

import contextlib
import copy
import dis
import functools
import importlib
import operator
import random
import sys
import threading
import types
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from zoo_neural.tracing.snapshots import restore
from zoo_neural.tracing.tape import NotTraceable
from zoo_neural.tracing.watch import PLAIN, Watch

LIBRARIES = ("torch", "numpy", "scipy", "pydantic", "gymnasium", *sys.stdlib_module_names)
"""Their functions read no globals that change."""
CLOCKS = ("time", "datetime", "random", "numpy.random", "secrets")
WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")
UNASKED = ("__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__bool__")
"""Methods that Python calls without asking the object for them."""
MOST_VALUES = 100_000

_one_at_a_time = threading.RLock()


class Reads:
    """Use `listening` around the function's run, and then `undo`. That fills the `watch`."""

    def __init__(self) -> None:
        self.watch = Watch()
        self._read: dict[tuple[int, Any], tuple[Any, Any, Any, str]] = {}
        """`getattr` or `getitem`, its two arguments, and a name for the user."""
        self._seen: dict[int, Any] = {}
        self._copies: dict[int, tuple[str, Any, Any]] = {}
        self._sized: list[Any] = []
        self._absent: dict[tuple[int, str], Any] = {}
        """Attributes that an object may be given later."""
        self._namespaces: list[Any] = []
        self._names = {"__init__", "forward", "backward", *UNASKED}
        self._patched: dict[type, Any] = {}
        self._listener: int | None = None
        self._guessing = False
        """Whether the code in hand only may run, as a class's methods. Audits cover it."""

    @contextlib.contextmanager
    def listening(self, *roots: object) -> Iterator[None]:
        """Note what is read from `roots` on. Raises `NotTraceable` at what cannot be watched."""
        with _one_at_a_time:
            try:
                self._visit("an argument", roots)
                self._listener = threading.get_ident()
                yield
            finally:
                self._listener = None
                for cls, own in self._patched.items():
                    type.__setattr__(cls, "__getattribute__", own)
                    if own is None:
                        type.__delattr__(cls, "__getattribute__")

    def undo(self) -> str | None:
        """Put back whatever the run changed, and name it. What holds now is watched from here."""
        changed = [restore(*each) for each in self._copies.values()]
        for get, owner, key, name in self._read.values():
            if _present(get, owner, key):
                form = "{}[{}] is {}" if get is operator.getitem else "getattr({}, {}) is {}"
                self.watch.require(name, form, owner, key, get(owner, key))
        for each in self._sized:
            self.watch.require("the length of a container", "len({}) == {}", each, len(each))
        for (_, key), space in self._absent.items():
            self.watch.require(key, "({} in {}) == {}", key, space, key in space)
        return next(filter(None, changed), None)

    def _refuse(self, reason: str) -> None:
        if not self._guessing:
            raise NotTraceable(reason)

    def _note(self, get: Any, owner: Any, key: Any, name: str) -> None:
        if (id(owner), key) not in self._read:
            self._read[id(owner), key] = (get, owner, key, name)
            if len(self._read) > MOST_VALUES:
                raise NotTraceable(f"it reads more than {MOST_VALUES:,} Python values")
            if _present(get, owner, key):
                self._visit(name, get(owner, key))

    def _visit(self, name: str, it: Any) -> None:
        if isinstance(it, PLAIN) or id(it) in self._seen:
            return
        self._seen[id(it)] = it
        unheard = isinstance(it, Tensor | types.FunctionType | dict | list)
        if unheard and getattr(it, "__dict__", {}).keys() - {"__wrapped__"}:
            self._visit(name, vars(it))
        if isinstance(it, Tensor):
            return
        origin = it.__name__ if isinstance(it, types.ModuleType) else getattr(it, "__module__", "")
        if isinstance(it, torch.optim.Optimizer):
            self._refuse("torch's optimisers cannot be traced, though zoo_neural's Adam can")
        elif isinstance(it, np.random.Generator | np.random.RandomState | random.Random):
            self._refuse(f"it draws from `{name}`, where torch's own draws could be traced")
        elif isinstance(it, Iterator) or origin in CLOCKS:
            self._refuse(f"`{name}` may give another value each time")
        elif isinstance(it, np.ndarray):
            self._copies[id(it)] = (name, it, it.copy())
            self.watch.require(name, "{}.tobytes() == {}", it, it.tobytes())
        elif isinstance(it, types.FunctionType):
            self._visit_function(it)
        elif isinstance(it, types.ModuleType | type):
            self._visit_namespace(it, origin)
        elif isinstance(it, tuple | frozenset | list | deque | dict | set):
            self._visit_container(name, it)
        elif _is_library(type(it).__module__) and not hasattr(it, "_modules") and _wraps(it):
            self._visit(name, tuple(getattr(it, each, None) for each in WRAPPED))
        elif type(it).__module__.startswith(__package__):
            self._visit(name, it.__wrapped__)
        else:
            self._visit_object(name, it)

    def _visit_container(self, name: str, it: Any) -> None:
        self._visit(name, type(it))
        if isinstance(it, tuple | frozenset):
            for each in it:
                self._visit(name, each)
            return
        self._copies.setdefault(id(it), (name, it, copy.copy(it)))
        self._sized.append(it)
        if isinstance(it, set):
            self.watch.require(name, "{} == {}", it, it.copy())
        else:
            for key in list(it) if isinstance(it, dict) else range(len(it)):
                self._note(operator.getitem, it, key, name)

    def _visit_function(self, function: Any) -> None:
        space, code = function.__globals__, function.__code__
        self._visit(function.__name__, getattr(function, "__wrapped__", None))
        if _is_library(space.get("__name__")):
            return
        used = _names_in(code)
        if assigned := used["STORE_GLOBAL"] | (used["STORE_DEREF"] & set(code.co_freevars)):
            self._refuse(f"it assigns to `{min(assigned)}`")
        if "manual_seed" in used["ATTR"]:
            self._refuse("it seeds torch")
        self._names |= used["ATTR"]
        for name in filter(None, used["IMPORT_NAME"]):
            with contextlib.suppress(ImportError):
                self._visit(name, importlib.import_module(name))
        for name in used["LOAD_GLOBAL"] & space.keys():
            self._note(operator.getitem, space, name, name)
            if space[name] is np and "random" in used["ATTR"]:
                self._visit("numpy.random", np.random)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self._note(getattr, cell, "cell_contents", name)
        self._visit(function.__name__, (function.__defaults__, function.__kwdefaults__))
        self._look_up_names()

    def _visit_namespace(self, it: Any, origin: str) -> None:
        """Modules and classes cannot be listened to, so the code's names are looked up in them."""
        if not _is_library(origin) and it not in self._namespaces:
            self._namespaces.append(it)
            self._copies[id(it)] = (it.__name__, it, dict(vars(it)))
        if id(it) in self._seen:
            self._visit(it.__name__, getattr(it, "__bases__", None))
        self._look_up_names()

    def _look_up_names(self) -> None:
        for space in list(self._namespaces):
            for name in self._names & vars(space).keys():
                if isinstance(space, type) and hasattr(type(vars(space)[name]), "__get__"):
                    if id(space) not in self._seen and not isinstance(
                        vars(space)[name], classmethod
                    ):
                        continue  # Only its instances are known, and they are listened to.
                    guessing, self._guessing = self._guessing, True
                    self._visit(name, vars(space)[name])
                    self._guessing = guessing
                else:
                    self._note(getattr, space, name, name)

    def _visit_object(self, name: str, it: Any) -> None:
        cls = type(it)
        if isinstance(space := getattr(it, "__dict__", None), dict):
            self._copies[id(space)] = (name, space, dict(space))
        if slots := [k for base in cls.__mro__ for k, v in vars(base).items() if _is_slot(k, v)]:
            self._copies[id(it)] = (name, it, {key: getattr(it, key, None) for key in slots})
        for base in cls.__mro__:
            self._visit(name, tuple(map(vars(base).get, UNASKED)))
            self._visit_namespace(base, base.__module__)  # `type(self)` does not ask either.
        if cls in self._patched:
            return
        own, usual = vars(cls).get("__getattribute__"), cast(Any, cls).__getattribute__

        def listen(owner: Any, key: str) -> Any:
            if self._listener == threading.get_ident() and id(owner) in self._seen:
                listener, self._listener = self._listener, None
                try:
                    self._hear(owner, key)
                finally:
                    self._listener = listener
            return usual(owner, key)

        try:
            type.__setattr__(cls, "__getattribute__", listen)
            self._patched[cls] = own
        except TypeError:  # A class written in C, such as SimpleNamespace.
            self._visit(name, space)

    def _hear(self, owner: Any, key: str) -> None:
        members = [vars(base)[key] for base in type(owner).__mro__ if key in vars(base)]
        space, first = getattr(owner, "__dict__", {}), members[0] if members else None
        if key == "__dict__" and isinstance(owner, nn.Module):
            self._visit("a module's parts", (owner._parameters, owner._buffers, owner._modules))  # noqa: SLF001
        elif isinstance(first, functools.cached_property):
            self._copies[id(space)][2][key] = getattr(owner, key)  # Filling it is no change.
            self._note(getattr, owner, key, key)
        elif key in space and not hasattr(type(first), "__set__"):
            self._note(operator.getitem, space, key, f"{type(owner).__name__}.{key}")
        elif key == "__dict__" or isinstance(first, types.MemberDescriptorType):
            self._note(getattr, owner, key, key)
        elif hasattr(type(first), "__get__"):
            self._visit(key, tuple(members))  # All of them, since `super()` does not ask.
            if isinstance(first, types.FunctionType) and not _is_library(first.__module__):
                self._note(getattr, type(owner), key, key)
                self._absent[id(space), key] = space
        elif members:
            self._note(getattr, owner, key, key)
        elif not isinstance(owner, nn.Module):
            self._absent[id(space), key] = space


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> dict[str, set[str]]:
    """The names that the code and its inner functions use, by instruction."""
    used = defaultdict[str, set[str]](set)
    for each in dis.get_instructions(code):
        if isinstance(each.argval, types.CodeType):
            for kind, names in _names_in(each.argval).items():
                used[kind] |= names
        elif each.opname.endswith(("_ATTR", "_METHOD", "_CONST", "IMPORT_FROM")) and isinstance(
            each.argval, str
        ):
            used["ATTR"].add(each.argval)
        elif each.opname.endswith(("_GLOBAL", "_DEREF", "IMPORT_NAME")):
            used[each.opname].add(each.argval)
    return used


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _is_slot(key: str, member: object) -> bool:
    return isinstance(member, types.MemberDescriptorType) and not key.startswith("__")


def _wraps(it: Any) -> bool:
    """As a method, a property or a partial does."""
    return any(hasattr(it, each) for each in WRAPPED) or hasattr(type(it), "__get__")


def _present(get: Any, owner: Any, key: Any) -> bool:
    with contextlib.suppress(LookupError, AttributeError, ValueError):
        get(owner, key)
        return True
    return False
