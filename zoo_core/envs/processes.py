"""Steps costly environments in the processes of Gymnasium's `AsyncVectorEnv`.

Each process holds a share of the slots, and treats them as this process would. So what is learned
does not depend on the number of processes.
"""

import contextlib
import itertools
import multiprocessing
import os
import sys
import time
import types
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from zoo_core.arrays import Array, Tree
from zoo_core.envs.environments import Setup, Tally
from zoo_core.envs.global_generators import Streams, seeded
from zoo_core.envs.loading import load_mdp
from zoo_core.envs.separate import Seeds, Separate
from zoo_core.envs.transitions import Transitions
from zoo_core.errors import EnvironmentFault, InputError
from zoo_core.mdp import MDP

COSTLY_STEP = 5e-4
"""Seconds. A round trip to another process takes about a fifth of this."""
MIN_RUN_SECONDS = 10.0
"""Less stepping than this, in the whole run, does not repay the start of processes."""
PROBE_STEPS = 3
SECONDS_TO_CLOSE = 5


def useful_processes(mdp: MDP, n_envs: int, steps: int) -> int:
    """As many as there are idle cores, if a step of a spare environment proves costly."""
    if n_envs < 2 or mdp.recipe is None or not hasattr(os, "sched_getaffinity"):
        return 1
    cores = os.sched_getaffinity(0)
    if len(cores) < 2 or (cost := _step_cost(mdp)) < COSTLY_STEP or cost * steps < MIN_RUN_SECONDS:
        return 1
    import psutil

    loads = psutil.cpu_percent(0.2, percpu=True)
    idle = sum(1 - load / 100 for core, load in enumerate(loads) if core in cores)
    return max(min(round(idle), n_envs), 1)


def _step_cost(mdp: MDP) -> float:
    costs = []
    # A fault is reported by the run itself, with its step.
    with contextlib.suppress(Exception), seeded(0), contextlib.closing(mdp.make_env()) as env:
        env.reset(seed=0)
        decoder = mdp.spaces.actions
        for action in decoder.decode(decoder.sample(PROBE_STEPS, np.random.default_rng(0))):
            began = time.perf_counter()
            outcome = env.step(action)
            costs.append(time.perf_counter() - began)
            if costs[-1] < COSTLY_STEP or any(outcome[2:4]):
                break
    return min(costs, default=0.0)


def _divide_cores(pids: Sequence[int]) -> None:
    """Left to itself, the kernel often wakes the processes on one core, where they take turns."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    for number, pid in enumerate(pids if len(pids) <= len(cores) else ()):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, cores[number :: len(pids)])


class Unloadable(Exception):
    """The MDP exists only in this process, such as an id that a script registered."""


class InProcesses(Separate):
    """`Separate`, with each of its basic operations handed to the processes."""

    _workers: gymnasium.vector.AsyncVectorEnv | None = None

    def __init__(self, setup: Setup, count: int, processes: int) -> None:
        edges = [count * number // processes for number in range(processes + 1)]
        self._shares = [range(*pair) for pair in itertools.pairwise(edges)]
        super().__init__(setup, count)

    def _open(self, first: int) -> None:
        size = max(map(len, self._shares)) * self.observations[0].nbytes
        workers = [partial(Worker, share, size) for share in self._shares]
        # A fork would copy threads' locks, and a spawned process would run the user's script again.
        script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            self._workers = gymnasium.vector.AsyncVectorEnv(workers, copy=False, context="spawn")
        finally:
            sys.modules["__main__"] = script
        # First, since a simulator's libraries count their cores as they load.
        _divide_cores([each.pid for each in self._workers.processes if each.pid])
        setup = self.setup
        if not all(self._ask("open", setup.mdp.recipe, setup.streams.seed, setup.limit)):
            raise Unloadable

    def untouched(self) -> list[bool]:
        """Of every process."""
        return list(itertools.chain(*self._ask("untouched")))

    def reset(self, seeds: Seeds) -> None:
        """Each process takes its own."""
        self._ask("begin", seeds)

    def advance(self, batch: Transitions, start: int, running: Array | None) -> list[int]:
        """All processes at once."""
        answers = self._ask("advance", batch.actions[start : start + self.count], running)
        rows, ended = slice(start, start + self.count), []
        for name in ("rewards", "terminated", "truncated"):
            getattr(batch, name)[rows] = np.concatenate([answer[name] for answer in answers])
        batch.next_observations[rows] = self.observations
        if batch.next_masks is not None:
            batch.next_masks[rows] = self.masks
        for answer in answers:
            ended += answer["ended"]
            self.setup.tally.returns += answer["tally"].returns
            self.setup.tally.lengths += answer["tally"].lengths
            for key, values in answer["tally"].infos.items():
                self.setup.tally.add_info(key, values)
        return ended

    def position(self) -> dict[str, Tree]:
        """The same as in one process."""
        return {"episodes": list(itertools.chain(*self._ask("positions")))}

    def repeat(self, positions: Sequence[Tree]) -> list[int]:
        """Each process replays its own."""
        return list(itertools.chain(*self._ask("repeat", positions)))

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        assert self._workers is not None
        try:
            seen, *_, infos = self._workers.step([(method, arguments)] * len(self._shares))
        except (EOFError, OSError):
            raise EnvironmentFault("The environment failed: its process died") from None
        answers, views = zip(*infos["reply"], strict=True)
        for answer in answers:
            if isinstance(answer, tuple):
                self.failed_slot, message = answer
                raise EnvironmentFault(message)
        if all(views):
            masks, notes = zip(*views, strict=True)
            for share, shared in zip(self._shares, seen, strict=True):
                rows = self.observations[share.start : share.stop].view(np.uint8).reshape(-1)
                rows[:] = shared[: len(rows)]
            self.masks = None if masks[0] is None else np.concatenate(masks)
            if not self.setup.notes:
                self.setup.notes += list(itertools.chain(*notes))[:1]
        return list(answers)

    def close(self) -> None:
        """End the processes, which close their environments."""
        workers, self._workers = self._workers, None
        if workers is None:
            return
        # Gymnasium's own `close` would wait for ever on a simulator that hangs.
        workers.closed = True
        for pipe in filter(None, workers.parent_pipes):
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        for process in workers.processes:
            process.join(SECONDS_TO_CLOSE)
            process.kill()
            process.join()


class Worker(gymnasium.Env[Any, Any]):
    """One process's share of the slots. `AsyncVectorEnv` reaches it through `step` alone.

    It observes the bytes of its slots' rows, so that these go through shared memory.
    """

    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, share: range, size: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (size,), np.uint8)
        self.share, self._seen = share, np.zeros(size, np.uint8)
        self.slots: Separate | None = None
        self._scope = contextlib.ExitStack()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """The reply is what the method gives, or a slot and its fault; and the masks and notes."""
        method, arguments = action
        try:
            result = getattr(self, "_" + method)(*arguments)
        except EnvironmentFault as fault:
            result = self.share[self.slots.failed_slot if self.slots else 0], str(fault)
        if slots := self.slots:
            self._seen[: slots.observations.nbytes] = slots.observations.view(np.uint8).reshape(-1)
        reply = result, slots and (slots.masks, slots.setup.notes)
        return self._seen, 0.0, False, False, {"reply": reply}

    def _open(self, recipe: Any, seed: int, limit: int) -> bool:
        if hasattr(os, "setsid"):
            os.setsid()  # Then Ctrl-C leaves it alive until the checkpoint is made.
        multiprocessing.current_process().daemon = False  # A simulator may start processes.
        os.dup2(2, 1)  # Standard output is for results.
        try:
            mdp = load_mdp(*recipe)
        except InputError:
            return False
        streams = Streams(seed, everything=True)
        self._scope.enter_context(streams.scope())
        setup = Setup(mdp, np.random.default_rng(seed), streams, limit, [], Tally())
        # As in the run's own process: more threads would change the sums, and contend for cores.
        self._scope.enter_context(threadpool_limits(1, "blas"))
        self.slots = self._own = Separate(setup, len(self.share), self.share.start)
        return True

    def _untouched(self) -> list[bool]:
        return self._own.untouched()

    def _begin(self, seeds: Seeds) -> None:
        self._own.reset({at: seeds[slot] for at, slot in enumerate(self.share) if slot in seeds})

    def _advance(self, actions: Array, running: Array | None) -> dict[str, Any]:
        setup, share = self._own.setup, self.share
        batch = Transitions.empty(len(share), setup.mdp.spaces)
        batch.actions[:] = actions[share.start : share.stop]
        own = None if running is None else np.flatnonzero(np.isin(share, running))
        setup.tally.clear()
        ended = [share[at] for at in self._own.advance(batch, 0, own)]
        outcomes = {name: getattr(batch, name) for name in ("rewards", "terminated", "truncated")}
        return outcomes | {"ended": ended, "tally": setup.tally}

    def _positions(self) -> Tree:
        return self._own.position()["episodes"]

    def _repeat(self, positions: Sequence[Tree]) -> list[int]:
        own = positions[self.share.start : self.share.stop]
        return [self.share[at] for at in self._own.repeat(own)]

    def close(self) -> None:
        """Close the environments."""
        if self.slots is not None:
            self.slots.close()
