"""Logs that `ppo` leaves when it is stopped partway, as in D4RL (Fu et al. 2020)."""

import functools
import io
import statistics
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
from zoo_core import Dataset, Transitions
from zoo_core.storage import cached
from zoo_data import collect

MEDIUM, REPLAY = "medium", "medium-replay"
LEVEL, RECENT_ROLLOUTS, MEDIUM_STEPS = 1200, 3, 100_000


class Recorder:
    """A listener that keeps each rollout, and stops the run when their returns reach `LEVEL`."""

    def __init__(self) -> None:
        self.rollouts: list[Transitions] = []
        self.returns: list[float] = []

    def zoo_run_started(self, training: Any) -> None:
        """Stand between the learner and its environments."""
        self.n_envs, original = training.source.n_envs, training.source.collect

        def recording(*arguments: Any) -> Transitions:
            rollout: Transitions = original(*arguments)
            self.rollouts.append(rollout[np.arange(len(rollout))])
            return rollout

        training.source.collect = recording

    def zoo_run_progress(self, training: Any, metrics: Mapping[str, float]) -> None:
        """One rollout ends too few episodes to judge by."""
        self.returns += filter(None, [metrics.get("train_return")])
        if statistics.fmean(self.returns[-RECENT_ROLLOUTS:] or [0]) >= LEVEL:
            training.stop()

    def episodes(self) -> Transitions:
        """One environment's steps after another's."""
        steps = Transitions.concatenate(self.rollouts)
        return steps.by_trajectory(np.arange(len(steps)) % self.n_envs)


def _make(environment: str, seed: int) -> bytes:
    recorder, file = Recorder(), io.BytesIO()
    quiet: dict[str, Any] = {"track": False, "diagnose": False, "evaluations": 0}
    with tempfile.TemporaryDirectory() as folder:
        options = {"seed": seed, "steps": 1_000_000, "eval_episodes": 1, "listeners": [recorder]}
        run = zoo_core.train("ppo", environment, out=Path(folder), **options, **quiet)
        medium = collect(environment, MEDIUM_STEPS, policy=run, stochastic=True, seed=seed)
    replay = recorder.episodes()
    replay.actions = replay.actions.clip(-1, 1)
    logs = {MEDIUM: medium.transitions, REPLAY: replay}
    arrays: dict[str, Any] = {
        f"{kind}/{name}": array for kind in logs for name, array in logs[kind].arrays().items()
    }
    np.savez(file, **arrays)
    return file.getvalue()


@functools.cache
def learned_log(environment: str, kind: str, seed: int) -> Dataset:
    """Both kinds come from one run, and are kept in zoo's cache folder."""
    key = [environment, seed, LEVEL, RECENT_ROLLOUTS, MEDIUM_STEPS, metadata.version("zoo-core")]
    content = cached(f"logs/{'-'.join(map(str, key))}", lambda: _make(environment, seed))
    stored = np.load(io.BytesIO(content))
    arrays = {name.split("/")[1]: stored[name] for name in stored if name.startswith(f"{kind}/")}
    return Dataset(Transitions(**arrays), zoo_core.load_mdp(environment).spaces)
