"""Importing this registers each problem with Gymnasium: `chain-walk` as `zoo/ChainWalk-v0`.

It is apart from the entry point, so that listing plugins does not import Gymnasium.
"""

from typing import Any

import gymnasium

from zoo_core.mdp import MDP
from zoo_core.registry import load_target
from zoo_problems.plugin import PROBLEMS


def make(target: str, render_mode: str | None = None, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """The environment of a problem. The keywords are those of `--mdp-arg`."""
    mdp: MDP = load_target(target)(**arguments)
    return mdp.make_env(render_mode)


for problem in PROBLEMS:
    gymnasium.register(
        f"zoo/{problem.name.title().replace('-', '')}-v0",
        f"{__name__}:make",
        kwargs={"target": problem.target},
        max_episode_steps=load_target(problem.target).max_episode_steps,
    )
