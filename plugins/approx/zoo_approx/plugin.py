"""What zoo-approx offers to the registry."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo_core.plugin import Kind, hookimpl

if TYPE_CHECKING:
    from zoo_core.training import Training

KINDS = {
    "linear": "features:Linear",
    "stack": "features:Stack",
    "mixed": "features:Mixed",
    "tabular-features": "features:Tabular",
    "matrix-features": "features:Matrix",
    "user-features": "features:UserFeatures",
    "scaler": "bases:Scaler",
    "polynomial-features": "bases:Polynomial",
    "gaussian-features": "bases:Gaussians",
    "placed-gaussian-features": "placed:PlacedGaussians",
    "wave-features": "bases:Waves",
    "tile-features": "bases:Tiles",
    "separate-categories": "categories:Separate",
    "added-categories": "categories:Added",
    "per-action-features": "pairs:PerAction",
    "joint-features": "pairs:Joint",
    "every-action": "pairs:EveryAction",
    "standardiser": "kernels:Standardiser",
    "neighbour-features": "kernels:Neighbours",
    "kernel-features": "kernels:Kernels",
    "leaf-features": "trees:Leaves",
    "forest": "forests:Forest",
    "on-columns": "subsets:OnColumns",
    "clock": "stages:Clock",
    "staged": "stages:Staged",
}
KEEP_ROWS = {
    "neighbour-features": "nearest neighbours are rows of the log",
    "kernel-features": "support vectors are rows of the log",
    "placed-gaussian-features": "Gaussians are centred on rows of the log",
    "leaf-features": "trees have leaves that hold the values of single rows",
    "forest": "trees have leaves that may hold the values of single episodes",
}


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """Features, and the functions made of them."""
    return [Kind(name, f"zoo_approx.{target}") for name, target in KINDS.items()]


@hookimpl
def zoo_run_finished(training: Training) -> None:
    """Say so if a policy from a log acts by single rows of it."""
    if (threshold := training.source.min_episodes) == 1 or training.failure:
        return
    from zoo_core.experience import parts_of

    parts = parts_of([training.policy, training.critic])
    kinds = {part.kind for part in parts if getattr(part, "min_episodes", 1) < threshold}
    for kind in sorted(kinds & KEEP_ROWS.keys()):
        training.note(
            f"Kept, though from fewer than {threshold} episodes: the policy's "
            f"{KEEP_ROWS[kind]}. For a policy to share, use regressor=ridge or network."
        )
