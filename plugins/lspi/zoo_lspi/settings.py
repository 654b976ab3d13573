"""What LSTD and LSPI share: their features, how they draw trajectories, and the solve."""

import numpy as np
from scipy import linalg, sparse

from zoo_approx import (
    MAX_DENSE,
    SMOOTHING,
    Design,
    Features,
    FeatureSettings,
    PlacedGaussians,
    Tabular,
    factorise,
    features_setting,
    penalties,
)
from zoo_core import InputError, Policy, Settings, Source, Transitions, setting
from zoo_core.arrays import Array, Rng, require_memory, sample_rows
from zoo_core.errors import Diverged
from zoo_lspi.krylov import Implicit, gmres

MOST_FACTORISED = 2500
"""Beyond this many sparse features with samples, the factors may fill in and take seconds."""
EXACT, ROUGH = 1e-11, 1e-4
"""Residuals of GMRES: as good as a factorisation's, and good enough where none is possible."""
MANY_SAMPLES = 10_000
"""With a log of this many transitions for each action, or a simulator, `auto` is richer."""
UNSTABLE = "The features are unstable on these samples. Try others, or a larger ridge."
ALL_BURN_IN = "The last episodes all ended within burn_in steps: lower it."


class LeastSquaresSettings(Settings):
    """The features, the ridge, and how trajectories are drawn."""

    features: FeatureSettings = features_setting()
    ridge: float | None = setting(
        None,
        "Added to A's diagonal, relative to its size; by default 1e-6, or 1e-12 for a table "
        "and 1e-3 for placed-rbf. 0 takes the pseudo-inverse",
        ge=0,
    )
    burn_in: int = setting(0, "Online, steps dropped from the start of each trajectory", ge=0)
    n_envs: int = setting(8, "Environments side by side", ge=1)

    def solve(
        self, a: Design, b: Array, squares: Array, features: Features, gram: Design | None = None
    ) -> Array:
        """w = (A + ridge)⁻¹ b, where each feature's sum of `squares` scales the ridge.

        A large system is first tried by GMRES, if its `gram` ΦᵀΦ falls into many small blocks.
        """
        if self.ridge == 0:
            return np.asarray(linalg.pinv(a if isinstance(a, np.ndarray) else a.toarray()) @ b)
        # A table is singular only where it has no samples, and needs no smoothing.
        usual: dict[type, float] = {Tabular: 1e-12, PlacedGaussians: SMOOTHING}
        ridge = self.ridge or usual.get(type(getattr(features, "features", features)), 1e-6)
        diagonal, implicit = ridge * penalties(squares, features), isinstance(a, Implicit)
        if isinstance(features, Tabular):
            gram = sparse.diags_array(squares)
        fills_in = sparse.issparse(a) and np.count_nonzero(squares) > MOST_FACTORISED
        if gram is not None and (implicit or fills_in):
            weights, residual = gmres(a, diagonal, b, gram)
            too_large = implicit and len(b) > MAX_DENSE
            if residual < (ROUGH if too_large else EXACT):
                return weights
            if too_large:
                raise Diverged(
                    f"The system of {len(b):,} features has no solution in reach. {UNSTABLE}"
                )
        return factorise(a.toarray() if implicit else a, diagonal)(b)

    def open(self, source: Source, count: int, kept: int = 0) -> None:
        """Get ready to draw `count` transitions at a time, and to keep some more."""
        if not source.fixed:
            held, encoder = min(count + kept, source.remaining), source.spaces.observations
            row_bytes = 6 * encoder.width * encoder.dtype.itemsize + 100
            require_memory(held * row_bytes, f"{held:,} transitions")
        n_envs = source.open(min(self.n_envs, count))
        longest = min(min(count, source.remaining) // n_envs, source.episode_limit or count)
        if source.interactive and self.burn_in >= max(longest, 1):
            raise InputError(
                f"burn_in is {self.burn_in}, and a trajectory has at most {longest} steps: "
                "nothing would be left. Lower burn_in or n_envs, or raise samples."
            )

    def draw(
        self, source: Source, behaviour: Policy, count: int, rng: Rng, episodes: int | None = None
    ) -> Transitions:
        """Up to `count` transitions, in trajectories that have lost their first `burn_in` steps."""
        batch = source.trajectories(
            lambda rows, masks: sample_rows(behaviour.probabilities(rows, masks), rng),
            max(count - count % source.n_envs, 1),
            episodes=episodes,
        )
        if not (self.burn_in and source.interactive):
            return batch
        positions = np.arange(len(batch))
        starts = np.maximum.accumulate(positions * np.roll(batch.ended, 1))
        return batch[positions - starts >= self.burn_in]


def has_many_samples(source: Source) -> bool:
    """Whether there are samples enough for rich features."""
    return source.log is None or len(source.log) >= MANY_SAMPLES * source.spaces.actions.n_actions
