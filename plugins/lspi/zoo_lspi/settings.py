"""The settings that LSTD and LSPI share."""

from zoo_approx import Features, FeatureSettings, Tabular, features_setting
from zoo_core import DatasetSource, InputError, OnlineSource, Settings, Source, setting
from zoo_core.arrays import require_memory

PLENTY = 10_000
"""With a log of this many transitions for each action, or a simulator, `auto` is richer."""


class LeastSquaresSettings(Settings):
    """The features, the ridge, and how trajectories are drawn."""

    features: FeatureSettings = features_setting()
    ridge: float | None = setting(
        None,
        "Added to the diagonal, relative to its size; by default 1e-6, or 1e-12 for a table",
        gt=0,
    )
    burn_in: int = setting(0, "Online, steps dropped from the start of each trajectory", ge=0)
    n_envs: int = setting(8, "Environments side by side", ge=1)

    def ridge_for(self, features: Features) -> float:
        """A table is singular only where it has no samples, and needs no smoothing."""
        return self.ridge or (1e-12 if isinstance(features, Tabular) else 1e-6)

    def prepare(self, source: Source, count: int, kept: int = 0) -> None:
        """Get ready to draw `count` transitions at a time, and to keep some more."""
        if source.access in ("model", "dataset"):
            return
        held = min(count + kept, source.remaining)
        encoder = source.spaces.observations
        row_bytes = 6 * encoder.width * encoder.dtype.itemsize + 100
        require_memory(held * row_bytes, f"{held:,} transitions")
        if isinstance(source, OnlineSource):
            n_envs = source.open(min(self.n_envs, count))
            longest = min(min(count, source.remaining) // n_envs, source.episode_limit or count)
            if self.burn_in and self.burn_in >= longest:
                raise InputError(
                    f"burn_in is {self.burn_in}, and a trajectory has at most {longest} steps: "
                    "nothing would be left. Lower burn_in or n_envs, or raise samples."
                )


def has_plenty(source: Source) -> bool:
    """Whether there are samples enough for rich features."""
    if isinstance(source, DatasetSource):
        return len(source.data) >= PLENTY * source.spaces.actions.n_actions
    return True
