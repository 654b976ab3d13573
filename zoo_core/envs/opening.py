"""Chooses how an MDP's environments are stepped."""

import contextlib
import multiprocessing

from zoo_core.envs.batched import Batched
from zoo_core.envs.environments import Environments, Setup
from zoo_core.envs.generated import Generated
from zoo_core.envs.separate import Separate
from zoo_core.envs.vector_mdp import VectorMDP
from zoo_core.mdp import MDP, GenerativeMDP

LARGEST_WAVE = 1000


def population(mdp: MDP) -> int | None:
    """The size of a `VectorEnv` whose environments may differ, or whose factory takes no other."""
    return mdp.population if isinstance(mdp, VectorMDP) else None


def training_size(mdp: MDP, wanted: int) -> tuple[int, bool]:
    """How many environments a learner gets, and whether they are a batch.

    One that wants only some of a population meets them in turn, and not always the first.
    """
    if isinstance(mdp, VectorMDP) and (size := mdp.population):
        if not mdp.resizable:
            return min(wanted, size), wanted >= size
        return wanted, wanted > 1
    return wanted, is_batched(mdp, wanted)


def is_batched(mdp: MDP, count: int) -> bool:
    """Whether so many environments take their step in one call."""
    generated = isinstance(mdp, GenerativeMDP) and count >= mdp.smallest_batch
    return generated or isinstance(mdp, VectorMDP)


def round_width(mdp: MDP) -> int:
    """How many episodes take no longer to play than one does: the size given to a `VectorEnv`."""
    return mdp.num_envs if isinstance(mdp, VectorMDP) and (mdp.population or not mdp.is_loop) else 1


def wave_size(mdp: MDP, episodes: int, separate: int) -> int:
    """The environments to open for these episodes: one each in a batch, or up to `separate`.

    A `VectorEnv` whose environments may differ is opened whole, however few the episodes.
    """
    if isinstance(mdp, VectorMDP) and (mdp.population or mdp.is_loop):
        return mdp.population or min(episodes, mdp.num_envs if mdp.is_sized else separate)
    return min(episodes, LARGEST_WAVE if is_batched(mdp, episodes) else separate)


def open_batched(setup: Setup, count: int) -> Environments:
    """For an MDP that `is_batched`, or a generative one."""
    return (Batched if isinstance(setup.mdp, VectorMDP) else Generated)(setup, count)


def open_separate(setup: Setup, count: int, processes: int | None = 1, steps: int = 0) -> Separate:
    """With `processes` of None, idle cores are used if so many `steps` would repay it."""
    can_spread = count > 1 and setup.mdp.recipe and not multiprocessing.current_process().daemon
    if processes != 1 and can_spread:
        from zoo_core.envs.processes import InProcesses, Unloadable, useful_processes

        if (wanted := min(processes or useful_processes(setup.mdp, count, steps), count)) > 1:
            with contextlib.suppress(Unloadable):
                return InProcesses(setup, count, wanted)
    return Separate(setup, count)
