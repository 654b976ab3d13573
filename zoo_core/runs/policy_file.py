"""The policy file: self-contained, versioned, checksummed, and never a source of code."""

import logging
import os
from pathlib import Path

import numpy as np

from zoo_core.arrays import Tree
from zoo_core.errors import InputError
from zoo_core.policy import Policy
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.files import load_tree, save_tree
from zoo_core.storage.migrations import Format
from zoo_core.storage.parts import Code, pack, supplied_code, unpack

ATTACHED = ("critic", "known_masks", "origin")


def _with_episode_fingerprints(tree: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 called them `seen`."""
    if seen := tree["origin"].pop("seen", None):
        renamed = [each | {"$kind": "episode-fingerprints"} for each in seen]
        tree["origin"]["episode_fingerprints"] = renamed
    return tree


FORMAT = Format("policy", [_with_episode_fingerprints])


def policy_tree(policy: Policy) -> dict[str, Tree]:
    """Everything that the file holds."""
    return {"policy": pack(policy)} | {name: pack(getattr(policy, name)) for name in ATTACHED}


def save_policy(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write a policy, with its critic, atomically."""
    save_tree(Path(path), policy_tree(policy), FORMAT)


def read_policy(path: Path, code: dict[str, Code]) -> Policy:
    """Read a policy file. `code` has the user's own functions, by role."""
    tree = load_tree(path, FORMAT)
    try:
        with supplied_code(code):
            parts = unpack(tree)
        policy = parts["policy"]
        if not isinstance(policy, Policy):
            raise TypeError("it holds no policy")
        for name in ATTACHED:
            setattr(policy, name, parts[name])
        try_out(policy)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    if caution := policy.origin.get("caution"):
        logging.getLogger("zoo").warning(caution)
    return policy


def stored_spaces(path: Path) -> Spaces | None:
    """The spaces alone, which need neither the policy's plugin nor the user's code."""
    spaces = unpack(load_tree(path, FORMAT)["policy"].get("spaces")) if path.exists() else None
    return spaces if isinstance(spaces, Spaces) else None


def try_out(policy: Policy) -> None:
    """Act once, so that parts which do not fit each other are found now and not in use."""
    row, decoder = policy.spaces.observations.some_row(), policy.spaces.actions
    with np.errstate(all="ignore"):
        if policy.memory_size:
            policy = policy.given(policy.remember(row, policy.initial_memory(1)))
        actions = policy.act(row, rng=np.random.default_rng(0))
    if actions.shape != (1, *decoder.shape):
        raise ValueError(f"its actions do not fit {decoder}")
