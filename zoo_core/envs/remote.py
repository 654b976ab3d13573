"""Steps costly environments in other processes. What they do, and so what is learned, is the same.

Run as a module, this is such a process.
"""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from zoo_core.envs.adapter import Adapter
from zoo_core.envs.episode import make_env
from zoo_core.envs.global_generators import Stream, Streams, seeded
from zoo_core.envs.masks import INFO_KEYS
from zoo_core.errors import InputError, cause_of
from zoo_core.mdp import MDP

COSTLY_STEP = 5e-4
"""Seconds. A round trip to another process takes about a fifth of this."""
MIN_RUN_SECONDS = 10.0
"""Less stepping than this, in the whole run, does not repay the start of processes."""
PROBE_STEPS = 3

Call = tuple[int, str, Any]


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


class Pool:
    """Processes that hold the environments between them."""

    def __init__(self, mdp: MDP, processes: int, seed: int) -> None:
        self.links: list[Connection] = []
        self.answers: dict[int, Any] = {}
        self._children: list[subprocess.Popen[bytes]] = []
        for _ in range(processes):
            ours, theirs = socket.socketpair()
            with theirs:
                words = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
                # In a session of its own, Ctrl-C leaves it alive until the checkpoint is made.
                child = subprocess.Popen(
                    words, pass_fds=[theirs.fileno()], stdout=2, start_new_session=True
                )
            self._children.append(child)
            self.links.append(Connection(ours.detach()))
            self.links[-1].send((sys.path, mdp.recipe, seed))
        self.ready = all([link.recv() for link in self.links])  # noqa: C419 - read every link.
        """False if the MDP exists only in this process, such as an id that a script registered."""

    def call(self, calls: Sequence[Call]) -> None:
        """Make these calls at once, and keep each answer for its environment."""
        shares = {
            link: [call for call in calls if call[0] % len(self.links) == number]
            for number, link in enumerate(self.links)
        }
        busy = {link: share for link, share in shares.items() if share}
        try:
            for link, share in busy.items():
                link.send(share)
            for link in busy:
                self.answers.update(link.recv())
        except (EOFError, OSError):
            self.answers.update({call[0]: InputError("its process died") for call in calls})

    def close(self) -> None:
        """End the processes, which close their environments."""
        for link in self.links:
            link.close()
        for child in self._children:
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()


class RemoteEnv:
    """One environment of a pool. `step` gives the answer that is waiting, if there is one."""

    def __init__(self, pool: Pool, slot: int) -> None:
        self.pool, self.slot = pool, slot

    def reset(self, *, seed: int) -> Any:
        """Reset it."""
        return self._ask("reset", seed)

    def step(self, action: Any) -> Any:
        """Step it."""
        return self._ask("step", action)

    def close(self) -> None:
        """Nothing: its pool closes it."""

    def _ask(self, method: str, argument: Any) -> Any:
        if self.slot not in self.pool.answers:
            self.pool.call([(self.slot, method, argument)])
        if isinstance(answer := self.pool.answers.pop(self.slot), InputError):
            raise answer
        return answer


def _serve(link: Connection) -> None:
    from zoo_core.envs.loading import load_mdp

    sys.path[:], recipe, seed = link.recv()
    try:
        mdp = load_mdp(*recipe)
    except InputError:
        return link.send(False)
    link.send(True)
    envs: dict[int, Adapter] = {}
    streams, episodes = Streams(seed, everything=True), dict[int, Stream]()

    def answer(slot: int, method: str, argument: Any) -> Any:
        try:
            env = envs[slot] = envs.get(slot) or make_env(mdp, seed, slot)
            if method == "reset":
                episodes[slot] = Stream(argument)
                *outcome, info = streams.reset(episodes[slot], env)
            else:
                *outcome, info = streams.call(episodes[slot], env.step, argument)
            return *outcome, {key: info[key] for key in INFO_KEYS if key in info}
        except Exception as error:
            return InputError(cause_of(error))

    with contextlib.suppress(EOFError, OSError), streams.scope():
        while True:
            link.send({call[0]: answer(*call) for call in link.recv()})
    for env in envs.values():
        env.close()
    return None


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
