"""Importing this registers each problem with Gymnasium: `chain-walk` as `zoo/ChainWalk-v0`.

It is apart from the entry point, so that listing plugins does not import Gymnasium.
"""

from typing import Any

import gymnasium

from zoo_core import MDP
from zoo_core.registry import load_target
from zoo_problems.plugin import PROBLEMS

CLASSES = {problem.name: load_target(problem.target) for problem in PROBLEMS}


def make(problem: str, render_mode: str | None = None, **arguments: Any) -> gymnasium.Env[Any, Any]:
    """The environment of a problem. The keywords are those of `--mdp-arg`."""
    # A policy file can set any of these keywords, so none of them may name code.
    mdp: MDP = CLASSES[problem](**arguments)
    return mdp.make_env(render_mode)


for name, mdp_class in CLASSES.items():
    gymnasium.register(
        f"zoo/{mdp_class.__name__}-v0",
        f"{__name__}:make",
        kwargs={"problem": name},
        max_episode_steps=mdp_class.max_episode_steps,
    )
