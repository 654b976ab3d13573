"""Stops a critic that has begun to fit the noise of its log.

Targets move as values spread, so errors of different iterations cannot be compared. Instead the
present critic and the best earlier one are judged on the same, present targets, of episodes that
neither has learned from. That favours the present one for as long as its values still spread.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core import Settings, Stateful, setting
from zoo_core.arrays import Array, Tree
from zoo_neural.network import Network
from zoo_pessimistic.offline import OfflineLearner

SHARE, MOST_NUMBERS = 0.1, 2**19
"""Of the log's episodes are kept out, and at most so many inputs of theirs are read."""
FEWEST_EPISODES = 10
"""That are kept out. A smaller log is needed whole, and could show little."""
STANDARD_ERRORS = 2.0
OFF: dict[str, Any] = {"wanted": False, "best": None, "worse": 0}
"""The state of a run that began without validation."""


class ValidationSettings(Settings):
    """When to stop."""

    patience: int = setting(
        3,
        "Stop after this many iterations in which an earlier critic predicts held-out episodes "
        "clearly better, and go back to it; 0 never stops",
        ge=0,
    )


class Validation(Stateful):
    """Keeps some episodes out of a learner's replay, and judges its critic on them."""

    remembers = ("wanted", "best", "worse")

    def __init__(self, learner: OfflineLearner[Any], networks: list[Network]) -> None:
        self.learner, self.networks, data = learner, networks, learner.source.data
        self.weights = np.ones(len(data)) if learner.weights is None else learner.weights
        count = int(SHARE * data.n_groups)
        self.wanted = learner.settings.patience > 0 and count >= FEWEST_EPISODES
        self.best: dict[str, Any] | None = None
        self.worse = 0
        rng, self._groups = np.random.default_rng(0), data.group_numbers()
        self._kept_out = (rng.permutation(data.n_groups) < count)[self._groups]
        self._rows = rng.permutation(np.flatnonzero(self._kept_out))
        self._rows = self._rows[: max(MOST_NUMBERS // learner.inputs.size, 256)]
        self._apply()

    def restore(self, state: Mapping[str, Tree]) -> None:
        """A run goes on as it began."""
        super().restore(state)
        self._apply()

    def judge(self, predict: Any) -> dict[str, float]:
        """After an iteration. `predict(batch)` gives Q of the logged actions, and their targets."""
        if not self.wanted:
            return {}
        learner, weights = self.learner, self.weights[self._rows]
        with contextlib.ExitStack() as modes:
            for network in self.networks:
                modes.enter_context(network.evaluating())
            q, targets = predict(learner.replay.rows(self._rows).encoded(learner.inputs))
        errors = weights * (q - targets) ** 2
        excess = errors - weights * (self.best["q"] - targets) ** 2 if self.best else -errors
        if excess.sum() <= 0:
            states = [each.state() for each in self.networks]
            self.best = {"q": q, "iteration": learner.source.iterations + 1, "networks": states}
        self.worse = self.worse + 1 if self._is_clearly_positive(excess) else 0
        if self.worse >= learner.settings.patience:
            self._go_back()
        return {"validation_loss": float(errors.sum() / weights.sum() / 2)}

    def _is_clearly_positive(self, excess: Array) -> bool:
        """The steps of one episode are not independent."""
        groups = np.unique(self._groups[self._rows], return_inverse=True)[1]
        sums = np.bincount(groups, excess)
        return bool(sums.sum() > STANDARD_ERRORS * sums.std() * np.sqrt(len(sums)))

    def _go_back(self) -> None:
        assert self.best is not None
        for network, state in zip(self.networks, self.best["networks"], strict=True):
            network.restore(state)
        self.learner.converged = True
        self.learner.source.notes.append(
            f"It stopped early and kept iteration {self.best['iteration']}, since later ones "
            "predicted held-out episodes worse (patience)."
        )

    def _apply(self) -> None:
        weights = self.weights * ~self._kept_out if self.wanted else self.learner.weights
        self.learner.replay.weigh(weights)
