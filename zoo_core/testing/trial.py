"""The runs that checks look at, made once and shared between them."""

import copy
import random
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.arrays import Tree
from zoo_core.envs.global_generators import global_generators
from zoo_core.errors import RunFailed
from zoo_core.experience.dataset import Dataset
from zoo_core.mdp import MDP
from zoo_core.plugin import Access, ActionKind, Algorithm
from zoo_core.policy import Policy
from zoo_core.runs.config import combine
from zoo_core.runs.folder import POLICY
from zoo_core.runs.loop import Training
from zoo_core.storage.parts import pack
from zoo_core.testing.problems import make_log, make_mdp, random_model
from zoo_core.training import resume, train

SHORT_RUN = 12
"""Iterations of the runs that check the contract."""


class CheckFailed(AssertionError):
    """An algorithm broke a promise. The message says what to fix."""

    def __init__(self, message: str, place: str | None = None) -> None:
        super().__init__(f"{message}\n{place}" if place else message)
        self.place = place
        """The file, the line and its code, if the algorithm raised an error."""


class Recorder:
    """Watches a run, and may stop it early."""

    def __init__(self, stop_after: int | None = None) -> None:
        self.stop_after = stop_after
        self.file = b""
        """The policy file that the run left."""

    def zoo_run_started(self, training: Training) -> None:
        """Keep the run."""
        self.training = training
        self.initial_policy = training.policy
        self.snapshots: list[tuple[Any, Tree]] = []
        self._snapshot()

    def zoo_run_progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Keep the first policies and critics, each beside a copy."""
        if len(self.snapshots) < SHORT_RUN:
            self._snapshot()
        if self.stop_after is not None and training.source.iterations >= self.stop_after:
            training.stop()

    def _snapshot(self) -> None:
        both = [self.training.policy, self.training.critic]
        self.snapshots.append((both, copy.deepcopy(pack(both))))


def run_quickly(
    algorithm: Algorithm,
    access: Access,
    mdp: MDP,
    log: Dataset | None = None,
    stops: tuple[int | None, ...] = (None,),
    **options: Any,
) -> Recorder:
    """Train with the `quick` settings until the first of `stops`, and resume until each other."""
    inputs = {"algorithm": algorithm, "mdp": mdp, "dataset": log}
    light = {"eval_episodes": 1, "evaluations": 0, "diagnose": False, "holdout": 0}
    config = combine(algorithm.quick, light, options, {"access": access})
    if access in ("model", "dataset"):
        config.pop("steps", None)
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(stops[0])
        watched: dict[str, Any] = {"listeners": [recorder], "progress": False}
        try:
            run = train(**inputs, config=config, out=folder, track=False, **watched)  # type: ignore[arg-type]
            budget = {key: run.config[key] for key in ("steps", "iterations")}
            for stop in stops[1:]:
                recorder = Recorder(stop)
                resume(run, **inputs, **budget, listeners=[recorder], progress=False)
        except RunFailed as error:
            raise CheckFailed(
                f"{error} A metric that does not apply should be left out, and actions and "
                "weights must stay finite."
            ) from error
        recorder.file = Path(folder, POLICY).read_bytes()
    return recorder


@dataclass
class Trial:
    """An algorithm with one kind of access and one sort of action."""

    algorithm: Algorithm
    access: Access
    sort: ActionKind

    @cached_property
    def mdp(self) -> MDP:
        """A noisy problem with both kinds of episode end."""
        vectors = self.algorithm.observations == "any" and self.access != "model"
        return make_mdp(random_model(), self.sort, limit=7, vectors=vectors)

    @cached_property
    def log(self) -> Dataset | None:
        """Random experience in it, for a learner that takes a dataset."""
        return make_log(self.mdp, 300) if self.access == "dataset" else None

    def run(self, *stops: int) -> Recorder:
        """A short run on that problem, interrupted after each of these iterations."""
        return run_quickly(self.algorithm, self.access, self.mdp, self.log, (*stops, SHORT_RUN))

    @cached_property
    def first(self) -> Recorder:
        """The run that the others are compared with."""
        return self.run()

    @cached_property
    def second(self) -> tuple[Recorder, list[str]]:
        """The same run again, and the global generators that it moved."""
        self.first  # noqa: B018 - whatever the learner imports is loaded by now.
        # Move them on, or a learner that seeds them would leave them just as it did before.
        random.random(), np.random.random()
        if torch := sys.modules.get("torch"):
            torch.rand(1)
        before = global_generators()
        recorder = self.run()
        moved = [name for name, state in global_generators().items() if state != before[name]]
        # While environments step, the caller's states are put aside. These draw from none.
        return recorder, sorted({*moved, *recorder.training.source.global_generators})

    @property
    def policy(self) -> Policy:
        """The first run's policy, as it was in memory."""
        return self.first.training.saved_policy()
