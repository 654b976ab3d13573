"""The setting `regressor`, and how it becomes a regressor for a space."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pydantic

from zoo_approx.bases import Scaler
from zoo_approx.boosting import BoostedTrees
from zoo_approx.feature_settings import FeatureSettings, refuse_foreign, suits_a_table
from zoo_approx.features import Features
from zoo_approx.kernels import NearestNeighbours, Network, Standardiser, SupportVectors
from zoo_approx.least_squares import Lasso, Ridge
from zoo_approx.pairs import pair_encoder
from zoo_approx.placed import SMOOTHING
from zoo_approx.regressors import PairRegressor, Regressor
from zoo_approx.stages import ByStep
from zoo_approx.systems import check_solvable
from zoo_approx.trees import ExtraTrees
from zoo_core import Settings, Source, setting
from zoo_core.arrays import Rng, require_memory
from zoo_core.spaces import Encoder, Spaces

OPTIONS: dict[str, tuple[str, ...]] = {
    "auto": (),
    "least-squares": (),
    "ridge": ("penalty",),
    "lasso": ("penalty",),
    "neighbours": ("neighbours", "joint"),
    "svr": ("cost", "margin", "bandwidth", "joint"),
    "extra-trees": ("trees", "leaf_size", "joint"),
    "boosted-trees": ("rounds", "leaves", "leaf_samples", "shrinkage", "joint"),
    "network": ("hidden", "updates", "learning_rate", "batch_size", "joint"),
}
LINEAR = ("least-squares", "ridge", "lasso")


def regressor_setting(default: Any = "auto") -> Any:
    """The field `regressor` of an algorithm's settings."""
    return setting(default, "What fits the values")


class RegressorSettings(Settings):
    """A kind of regressor and its options. Only the three linear kinds use `features`."""

    kind: str = setting(
        "auto",
        "auto, least-squares, ridge, lasso, neighbours, svr, extra-trees, boosted-trees or network",
    )
    joint: bool = setting(False, "One model over (s, a), instead of one for each action")
    penalty: float = setting(1e-4, "ridge, lasso: the penalty on weights, free of units", gt=0)
    neighbours: int = setting(10, "neighbours: how many samples are averaged", ge=1)
    cost: float = setting(3.0, "svr: the weight C of errors beyond the margin", gt=0)
    margin: float = setting(0.05, "svr: the ignored error, in deviations of the targets", ge=0)
    bandwidth: float = setting(0.5, "svr: the kernel's width, in deviations of the inputs", gt=0)
    trees: int = setting(20, "extra-trees: the number of trees", ge=1, le=10_000)
    leaf_size: int = setting(10, "extra-trees: nodes with more samples are split", ge=1)
    rounds: int = setting(100, "boosted-trees: the most trees", ge=1, le=10_000)
    leaves: int = setting(8, "boosted-trees: the most leaves of a tree", ge=2, le=64)
    leaf_samples: int = setting(20, "boosted-trees: the fewest samples in a leaf", ge=1)
    shrinkage: float = setting(0.2, "boosted-trees: the weight of each tree", gt=0, le=1)
    hidden: tuple[pydantic.PositiveInt, ...] = setting((64, 64), "network: the hidden layers")
    updates: int = setting(1000, "network: gradient steps, rounded up to whole epochs", ge=1)
    learning_rate: float = setting(3e-3, "network: Adam's step size", gt=0)
    batch_size: int = setting(128, "network: samples in each gradient step", ge=1)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        refuse_foreign(self, self.kind, OPTIONS)
        return self

    def resolve(self, encoder: Encoder, features: FeatureSettings) -> str:
        """The kind; for `auto`, a table or the features that were chosen, and otherwise trees."""
        if self.kind != "auto":
            return self.kind
        if features.kind in ("tabular", "matrix") or (
            features.kind == "auto" and suits_a_table(encoder)
        ):
            return "least-squares"
        return "extra-trees" if features == FeatureSettings() else "ridge"

    def for_source(self, source: Source, features: FeatureSettings) -> tuple[Self, FeatureSettings]:
        """These settings and the `features`, with `auto` resolved as suits the `source`."""
        if self.kind != "auto":
            return self, features
        features = features.for_source(source, source.spaces.observations.without_step)
        placed = features.kind == "placed-rbf"
        return type(self)(kind="ridge", penalty=SMOOTHING) if placed else self, features

    def build(
        self, encoder: Encoder, features: FeatureSettings, rng: Rng, step_samples: int = 0
    ) -> Regressor:
        """A regressor of rows.

        With a deadline and `step_samples`, each step that has so many rows gets its own fit.
        """
        kind = self.resolve(encoder, features)
        if step_samples and self._is_staged(encoder, features):
            return ByStep(self.build(encoder.without_step, features, rng), encoder, step_samples)
        if kind in LINEAR:
            return self._linear(kind, features.build(encoder, rng))
        return self._nonlinear(kind, encoder)

    def build_pairs(
        self, spaces: Spaces, features: FeatureSettings, rng: Rng, step_samples: int = 0
    ) -> PairRegressor:
        """A regressor of a value for each discrete action. See `build` for `step_samples`."""
        if step_samples and self._is_staged(encoder := spaces.observations, features):
            each = self.build_pairs(
                replace(spaces, observations=encoder.without_step), features, rng
            )
            encoder = pair_encoder(spaces) if each.joint else encoder
            return replace(each, regressor=ByStep(each.regressor, encoder, step_samples))
        kind, n_actions = self.resolve(spaces.observations, features), spaces.actions.n_actions
        if kind in LINEAR:
            regressor = self._linear(kind, features.build_pairs(spaces, rng).features)
            return PairRegressor(regressor, n_actions, features.joint)
        encoder = pair_encoder(spaces) if self.joint else spaces.observations
        return PairRegressor(self._nonlinear(kind, encoder), n_actions, self.joint)

    def _is_staged(self, encoder: Encoder, features: FeatureSettings) -> bool:
        """A table has a cell for each step as it is."""
        table = features.kind == "tabular" or (
            features == FeatureSettings() and suits_a_table(encoder)
        )
        return bool(encoder.deadline) and not (table and self.resolve(encoder, features) in LINEAR)

    def _linear(self, kind: str, features: Features) -> Regressor:
        check_solvable(features)
        if kind == "lasso":
            return Lasso(features, self.penalty)
        return Ridge(features, self.penalty if kind == "ridge" else 0.0)

    def _nonlinear(self, kind: str, encoder: Encoder) -> Regressor:
        if kind == "extra-trees":
            scaler = Scaler.of(encoder, np.arange(encoder.width))
            return ExtraTrees(scaler, self.trees, self.leaf_size)
        if kind == "boosted-trees":
            options = self.rounds, self.leaves, self.leaf_samples, self.shrinkage
            return BoostedTrees(encoder.categorical, *options)
        inputs = Standardiser.of(encoder)
        if kind == "neighbours":
            return NearestNeighbours(inputs, self.neighbours)
        if kind == "svr":
            return SupportVectors(inputs, self.cost, self.margin, self.bandwidth)
        sizes = [encoder.size, *self.hidden]
        require_memory(
            32 * sum(a * b for a, b in zip(sizes, self.hidden, strict=False)), "The network"
        )
        return Network(inputs, self.hidden, self.updates, self.learning_rate, self.batch_size)
