"""The random generators that a whole process shares: seeded for an environment, then put back."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zoo_core.arrays import Rng
from zoo_core.storage.parts import Stateful

T = TypeVar("T")
WATCHED_CALLS = 50
"""So many of a source's first steps are each checked for a draw."""
_TWIN = np.random.RandomState(_TWIN_BITS := np.random.MT19937(0))


class _Global(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    set_seed: Callable[[int], object]
    draw: Callable[[], float]
    salt: int
    """All three are Mersenne Twisters, which one seed would give the same numbers."""

    def seed(self, seed: int) -> None:
        self.set_seed((seed ^ self.salt) % 2**32)

    def has_moved(self, seed: int) -> bool:
        """Whether it was used since it got this seed. Its state is spent in finding out."""
        drawn = self.draw()
        self.seed(seed)
        return drawn != self.draw()

    def state_if_moved(self, seed: int) -> Any:
        """Its state, or None if it was not used since it got this seed. That spends it too."""
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
        if self.get_state is not _numpy_state or type(bits) is not np.random.MT19937:
            state = self.get_state()
            return state if self.has_moved(seed) else None
        # Reading NumPy's state takes 60 µs, and one word that was drawn can be put back.
        _TWIN.seed((seed ^ self.salt) % 2**32)
        if bits.random_raw() == _TWIN_BITS.random_raw():
            return None
        state = _numpy_state()
        state["state"]["pos"] -= 1
        return state


def _numpy_state() -> dict[str, Any]:
    state: dict[str, Any] = dict(np.random.get_state(legacy=False))
    if "key" in state["state"]:  # NumPy takes a list back twenty times faster than its own array.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


_ALWAYS = {
    "random": _Global(random.getstate, random.setstate, random.seed, random.random, 0x9E3779B9),
    "numpy.random": _Global(
        _numpy_state, np.random.set_state, np.random.seed, np.random.random, 0x85EBCA6B
    ),
}


def _loaded() -> dict[str, _Global]:
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "default_generator"):
        return _ALWAYS
    cpu = torch.default_generator

    def draw() -> float:
        return float(torch.rand((), dtype=torch.float64, device="cpu"))

    theirs = _Global(cpu.get_state, cpu.set_state, cpu.manual_seed, draw, 0xC2B2AE35)
    return _ALWAYS | {"torch": theirs}


def global_generators() -> dict[str, object]:
    """The state of each, to see by comparison whether code used one."""
    states = {name: each.get_state() for name, each in _loaded().items()}
    return states | ({"torch": states["torch"].tolist()} if "torch" in states else {})


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them for the block, and then give the caller's states back."""
    kept = [(each, each.get_state()) for each in _loaded().values()]
    try:
        for each, _ in kept:
            each.seed(seed)
        yield
    finally:
        for each, state in kept:
            each.set_state(state)


def seed_beside(rng: Rng) -> int:
    """A seed that follows from that of `rng`, and takes no number from its stream."""
    return int(rng.spawn(1)[0].integers(2**31))


@dataclass(eq=False)
class Stream:
    """The global generators as one episode has them."""

    seed: int
    states: dict[str, Any] = field(default_factory=dict)


class Streams(Stateful):
    """Gives each episode the global generators to itself, so that it repeats from its own seed.

    Exchanging a state takes longer than a simple environment's step. So only those that are found
    in use are exchanged, and while `active` is false nothing needs to go through `call`.
    """

    remembers = ("used", "calls", "active")

    def __init__(self, seed: int, everything: bool = False, active: bool = True) -> None:
        self.seed = seed
        self.used = list(_loaded()) if everything else []
        self.calls = 0
        self.active = active
        self._generators: dict[str, _Global] = {}
        self._current: Stream | None = None
        self._idle_seed = seed

    @contextlib.contextmanager
    def scope(self, position: int = 0) -> Iterator[None]:
        """Calls are made inside this. What no stream holds is seeded by the run's `position`."""
        if self._generators:
            yield
            return
        self._idle_seed = self.seed + position
        with seeded(self._idle_seed):
            try:
                self._generators = _loaded()
                yield
            finally:
                self._switch_to(None)
                self._generators = {}

    def reset(self, stream: Stream, env: Any) -> Any:
        """Start the stream's episode. Resets are not counted, so steps are always watched too."""
        self.calls -= 1
        return self.call(stream, lambda: env.reset(seed=stream.seed))

    def call(self, stream: Stream, function: Callable[..., T], *arguments: Any) -> T:
        """The function's result, with the global generators as `stream` left them."""
        self.calls += 1
        if self.calls > WATCHED_CALLS:
            self._switch_to(stream)
            return function(*arguments)
        self.find_new_use()
        self._switch_to(stream)
        unused = self._unused()
        for each in unused.values():
            each.seed(stream.seed)
        result = function(*arguments)
        for name, each in unused.items():
            if (state := each.state_if_moved(stream.seed)) is not None:
                self.used.append(name)
                each.set_state(state)
            else:
                each.seed(self._idle_seed)
        self.active = bool(self.used) or self.calls < WATCHED_CALLS
        return result

    def find_new_use(self) -> bool:
        """Whether a generator that no stream holds was used. From now on, streams hold it."""
        moved = []
        for name, each in self._unused().items():
            if each.has_moved(self._idle_seed):
                moved.append(name)
            each.seed(self._idle_seed)
        if moved:
            self._switch_to(None)
            self.used, self.active = self.used + moved, True
        return bool(moved)

    def _unused(self) -> dict[str, _Global]:
        return {name: each for name, each in self._generators.items() if name not in self.used}

    def _switch_to(self, stream: Stream | None) -> None:
        if stream is self._current:
            return
        for name, each in self._generators.items():
            if name not in self.used:
                continue
            if self._current is not None:
                self._current.states[name] = each.get_state()
            if stream is not None and name in stream.states:
                each.set_state(stream.states[name])
            elif stream is not None:
                each.seed(stream.seed)
        self._current = stream
