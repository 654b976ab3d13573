"""What zoo-approx offers to the registry."""

from zoo_core.plugin import Kind, hookimpl

KINDS = {
    "linear": "features:Linear",
    "stack": "features:Stack",
    "tabular-features": "features:Tabular",
    "matrix-features": "features:Matrix",
    "user-features": "features:UserFeatures",
    "scaler": "bases:Scaler",
    "polynomial-features": "bases:Polynomial",
    "gaussian-features": "bases:Gaussians",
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
}


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """Features, and the functions made of them."""
    return [Kind(name, f"zoo_approx.{target}") for name, target in KINDS.items()]
