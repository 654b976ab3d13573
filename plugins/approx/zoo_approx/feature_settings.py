"""The setting `features`, and how it becomes features for a space."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pydantic

from zoo_approx.bases import Gaussians, Polynomial, Scaler, Tiles, Waves
from zoo_approx.categories import Added, Separate
from zoo_approx.features import Features, Matrix, Tabular, UserFeatures
from zoo_approx.pairs import Joint, PairFeatures, PerAction, pair_encoder
from zoo_approx.placed import PlacedGaussians
from zoo_core import InputError, Settings, Source, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.errors import did_you_mean
from zoo_core.spaces import Encoder, Labels, Spaces
from zoo_core.storage import UserCode

MAX_FEATURES = 10**7
MAX_SEPARATE = 1000
"""Beyond this many dense features, categories are added instead of copied for."""
EARLY_SLACK = 25.0
"""An incremental learner scales to its first steps, which cover little of where it will go."""
MOST_PLACED_COLUMNS, MOST_PLACED_LABELS = 30, 4
RANGE = ("low", "high", "categories", "joint")
OPTIONS: dict[str, tuple[str, ...]] = {
    "auto": ("joint",),
    "tabular": (),
    "polynomial": ("degree", *RANGE),
    "rbf": ("centres", "width", "constant", *RANGE),
    "placed-rbf": ("count", *RANGE),
    "fourier": ("order", *RANGE),
    "random-fourier": ("count", "bandwidth", *RANGE),
    "tiles": ("tilings", "tiles", *RANGE),
    "matrix": ("matrix",),
    "your own function": ("batched", "joint"),
}


def refuse_foreign(settings: Settings, kind: str, options: Mapping[str, tuple[str, ...]]) -> None:
    """Refuse an unknown kind, and a changed option that this kind would ignore."""
    if kind not in options:
        known = ", ".join(options)
        raise ValueError(f"unknown kind {kind!r}.{did_you_mean(kind, options)} There are: {known}")
    for name, field in type(settings).model_fields.items():
        if name not in ("kind", *options[kind]) and getattr(settings, name) != field.default:
            owners = " or ".join(each for each, names in options.items() if name in names)
            raise ValueError(f"{name} is an option of {owners}, and the kind is {kind}")


def features_setting(default: Any = "auto") -> Any:
    """The field `features` of an algorithm's settings."""
    return setting(default, "What linear functions are linear in")


class FeatureSettings(Settings):
    """A kind of features and its options. One number stands for the same in every column."""

    kind: Any = setting(
        "auto",
        "auto, tabular, polynomial, rbf, placed-rbf, fourier, random-fourier, tiles, matrix, "
        "path.py:function",
    )
    joint: bool = setting(False, "Features over (s, a), instead of a copy for each action")
    low: tuple[float, ...] | None = setting(None, "Where each column's range starts")
    high: tuple[float, ...] | None = setting(None, "Where each column's range ends")
    categories: Literal["auto", "numbers", "separate", "added"] = setting(
        "auto", "Read categories as numbers, copy the features for each, or add indicators"
    )
    degree: int = setting(2, "polynomial: the highest total degree", ge=0, le=100)
    centres: tuple[pydantic.PositiveInt, ...] = setting((5,), "rbf: centres along each column")
    width: tuple[pydantic.PositiveFloat, ...] | None = setting(
        None, "rbf: standard deviations in the columns' units; by default the centres' spacing"
    )
    constant: bool = setting(True, "rbf: begin with a constant feature")
    order: int = setting(3, "fourier: the highest frequency along each column", ge=0)
    count: int = setting(256, "placed-rbf, random-fourier: the number of features", ge=1)
    bandwidth: float = setting(
        0.25, "random-fourier: the kernel's width, as a share of the range's diagonal", gt=0
    )
    tilings: int = setting(8, "tiles: the number of shifted grids", ge=1)
    tiles: tuple[pydantic.PositiveInt, ...] = setting((8,), "tiles: tiles across each column")
    matrix: tuple[tuple[float, ...], ...] | None = setting(None, "matrix: a row for each state")
    batched: bool = setting(False, "Your function takes a batch of observations, and not one")

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        refuse_foreign(self, "your own function" if self._is_code else str(self.kind), OPTIONS)
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high, or neither")
        lengths = {len(row) for row in self.matrix or [()]}
        if self.kind == "matrix" and (len(lengths) > 1 or 0 in lengths):
            raise ValueError("matrix needs a row for each state, all of one length")
        return self

    @property
    def _is_code(self) -> bool:
        return callable(self.kind) or (isinstance(self.kind, str) and ":" in self.kind)

    def for_source(self, source: Source, encoder: Encoder | None = None) -> Self:
        """With `auto` resolved to Gaussians, where those suit a `source` that is explored.

        A greedy policy seeks out the states that its fit overrates, so the features must be
        bounded. Beyond three columns a grid is too large, and the centres follow the samples.
        They are features of `encoder`, by default the source's.
        """
        encoder = encoder or source.spaces.observations
        finite = encoder.categorical.all() or suits_a_table(encoder)
        if not source.interactive or self != type(self)() or finite:
            return self
        labels = encoder.high[encoder.categorical] + 1
        if encoder.width <= 3:
            return self if len(labels) else type(self)(**_automatic(encoder.width, False, True))
        if encoder.width > MOST_PLACED_COLUMNS or labels.max(initial=0) > MOST_PLACED_LABELS:
            return self
        count = max(100, 10 * encoder.width)
        return type(self)(kind="placed-rbf", count=count, categories="numbers")

    def build(
        self, encoder: Encoder, rng: Rng, incremental: bool = False, rich: bool = False
    ) -> Features:
        """φ(s), scaled to the declared bounds.

        `incremental` tells `auto` that the weights are learned by small steps, which suit many
        local features, and not by least squares, which suit a few smooth ones. `rich` tells it
        that there are samples enough for a hundred or two of those.
        """
        return self._build(encoder, rng, incremental, rich, joint=False)

    def build_pairs(
        self, spaces: Spaces, rng: Rng, incremental: bool = False, rich: bool = False
    ) -> PairFeatures:
        """φ(s, a), for discrete actions."""
        encoder = pair_encoder(spaces) if self.joint else spaces.observations
        features = self._build(encoder, rng, incremental, rich, self.joint)
        pairs = (Joint if self.joint else PerAction)(features, spaces.actions.n_actions)
        require_memory(8 * pairs.size, f"Weights for {pairs.size:,} features")
        return pairs

    def _build(
        self, encoder: Encoder, rng: Rng, incremental: bool, rich: bool, joint: bool
    ) -> Features:
        if self._is_code:
            return UserFeatures(encoder, UserCode("features", self.kind), self.batched, joint)
        if self.kind in ("tabular", "matrix"):
            return self._by_state(encoder)
        if self.kind == "auto" and suits_a_table(encoder) and not joint:
            return Tabular(encoder)
        numeric = self._numeric(encoder, joint)
        columns = np.flatnonzero(numeric)
        chosen = _automatic(len(columns), incremental, rich) if self.kind == "auto" else {}
        scaler = self._scaler(encoder, columns)
        scaler = replace(scaler, slack=EARLY_SLACK) if incremental else scaler
        features = _of_numbers(self.model_copy(update=chosen), scaler, rng)
        if numeric.all():
            return features
        sizes = encoder.high[~numeric].astype(np.int64) + 1
        copied = features.size * math.prod(sizes.tolist())
        few = copied <= MAX_SEPARATE * (100 if features.is_sparse else 1)
        if self.categories == "separate" or (self.categories == "auto" and few):
            _check_size(copied, 1, "categories=added")
            return Separate(features, np.flatnonzero(~numeric), sizes)
        return Added(features, np.flatnonzero(~numeric), sizes)

    def _by_state(self, encoder: Encoder) -> Features:
        if encoder.n_states is None:
            raise InputError(
                f"features={self.kind} needs a finite observation space, not {encoder}. "
                "Use tiles, rbf or auto."
            )
        if self.matrix is None:
            return Tabular(encoder)
        if (rows := len(self.matrix)) != (states := encoder.without_step.n_states):
            raise InputError(f"features.matrix has {rows} rows, for {states} states.")
        if not encoder.deadline:
            return Matrix(encoder, np.array(self.matrix))
        steps = encoder.deadline + 1
        each = Matrix(encoder, np.tile(self.matrix, (steps, 1)))
        return Separate(each, np.array([0]), np.array([steps]))

    def _numeric(self, encoder: Encoder, joint: bool) -> Array:
        """The columns that are read as numbers."""
        numeric: Array = ~encoder.categorical | (self.categories == "numbers")
        # Asking for a polynomial of a Discrete state can only mean one of its number.
        if (
            self.categories == "auto"
            and self.kind != "auto"
            and not numeric[bool(encoder.deadline) :].any()
        ):
            for leaf, block in zip(encoder.leaves, encoder.blocks, strict=True):
                numeric[block] = not isinstance(leaf.space, Labels)
        numeric[-1] |= joint
        return numeric

    def _scaler(self, encoder: Encoder, columns: Array) -> Scaler:
        if self.low is None:
            return Scaler.of(encoder, columns)
        low, high = (_each(self, name, len(columns), encoder) for name in ("low", "high"))
        if (low >= high).any():
            raise InputError("features.low must lie below features.high in every column.")
        starts = np.concatenate(
            [np.broadcast_to(leaf.start, leaf.width) for leaf in encoder.leaves]
        )
        return Scaler(encoder, columns, low - starts[columns], high - starts[columns], False)


class OptionalFeatures(Settings):
    """Inherit from it for a setting `features` that is off by default."""

    features: FeatureSettings | None = setting(
        None, "Features to read in place of the observation; see docs/features.md"
    )

    def build_features(self, source: Source, rng: Rng) -> Features | None:
        """The features, if any were asked for."""
        return self.features.build(source.spaces.observations, rng) if self.features else None


def _each(settings: FeatureSettings, name: str, width: int, encoder: Encoder) -> Array:
    """An option for each numeric column. The user gives those of the state, and not the step's."""
    if deadline := encoder.deadline:
        step = {"low": 0, "high": deadline, "centres": 3, "width": deadline / 2, "tiles": 2}
        return np.append(step[name], _each(settings, name, width - 1, encoder.without_step))
    values = getattr(settings, name)
    if len(values) not in (1, width):
        raise InputError(
            f"features.{name} has {len(values)} numbers: give one, or one for each of the "
            f"{width} numeric columns."
        )
    return np.resize(np.array(values), width)


def _of_numbers(settings: FeatureSettings, scaler: Scaler, rng: Rng) -> Features:
    width, encoder = len(scaler.columns), scaler.encoder
    if settings.kind == "polynomial" or width == 0:
        _check_size(math.comb(width + settings.degree, width), settings.degree, "a lower degree")
        factors = itertools.combinations_with_replacement(range(width + 1), settings.degree)
        return Polynomial(scaler, np.array([each or (0,) for each in factors]))
    if settings.kind == "rbf":
        counts = _each(settings, "centres", width, encoder)
        _check_size(math.prod(counts.tolist()), width, "fewer centres")
        axes = [np.linspace(-1, 1, count) if count > 1 else [0.0] for count in counts]
        spacing = 2 / np.maximum(counts - 1, 1)
        widths = spacing if settings.width is None else _each(settings, "width", width, encoder)
        centres = np.array(list(itertools.product(*axes)))
        return Gaussians(scaler, centres, widths, settings.width is not None, settings.constant)
    if settings.kind == "placed-rbf":
        _check_size(settings.count, 10 * width, "a lower count")
        centres = rng.uniform(-1, 1, (settings.count - 1 or 1, width))
        return PlacedGaussians(scaler, centres, np.ones(width))
    if settings.kind == "fourier":
        _check_size((settings.order + 1) ** width, width, "a lower order")
        orders = np.array(list(itertools.product(range(settings.order + 1), repeat=width)))
        return Waves(scaler, orders.T.copy() * np.pi / 2, orders.sum(axis=1) * np.pi / 2)
    if settings.kind == "random-fourier":
        _check_size(settings.count, width, "a lower count")
        spread = 1 / (2 * settings.bandwidth * math.sqrt(width))
        frequencies = rng.normal(0, spread, (width, settings.count))
        phases = rng.uniform(0, 2 * np.pi, settings.count)
        frequencies[:, 0] = phases[0] = 0
        return Waves(scaler, frequencies, phases)
    tiles = _each(settings, "tiles", width, encoder)
    _check_size(settings.tilings * math.prod(n + 1 for n in tiles.tolist()), 1, "fewer tiles")
    # Shifts by odd multiples keep the grids from lining up along the diagonal.
    shifts = np.outer(np.arange(settings.tilings), 2 * np.arange(width) + 1) % settings.tilings
    return Tiles(scaler, tiles, shifts / settings.tilings)


def suits_a_table(encoder: Encoder) -> bool:
    """Whether there are so few states, or so little between them, that a table is best."""
    if encoder.n_states is None:
        return False
    if encoder.deadline:
        return suits_a_table(encoder.without_step)
    if encoder.categorical.all():
        return encoder.width == 1 or encoder.n_states <= 10_000
    return encoder.n_states <= 1000


def _automatic(width: int, incremental: bool, rich: bool) -> dict[str, Any]:
    if incremental and width <= 6:
        return {"kind": "tiles", "tiles": (8 if width <= 3 else 6 if width == 4 else 4,)}
    if incremental or width > 500:
        return {"kind": "random-fourier"}
    if 1 <= width <= 3:
        return {"kind": "rbf", "centres": (((20, 11, 5) if rich else (10, 7, 4))[width - 1],)}
    return {"kind": "polynomial", "degree": 3 if rich and width <= 8 else 2 if width <= 20 else 1}


def _check_size(count: int, numbers_each: int, fix: str) -> None:
    if count > MAX_FEATURES:
        about = f"about 10^{math.log10(count):.0f}"
        raise InputError(
            f"These settings make {about} features, more than memory allows: the limit is "
            f"{MAX_FEATURES:,}. Use {fix}, or features=random-fourier."
        )
    require_memory(count * (100 + 16 * numbers_each), f"{count:,} features")
