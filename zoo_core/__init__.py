"""Reinforcement learning that you can trust: the interfaces, the registry and the run loop.

Names are imported on first use, so that `zoo list` loads no numerical library.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo_core.api import evaluate as evaluate
    from zoo_core.api import resume as resume
    from zoo_core.api import train as train
    from zoo_core.critic import Critic as Critic
    from zoo_core.dataset import Dataset as Dataset
    from zoo_core.dataset import load_dataset as load_dataset
    from zoo_core.errors import InputError as InputError
    from zoo_core.errors import RunFailed as RunFailed
    from zoo_core.learner import Learner as Learner
    from zoo_core.loading import load_policy as load_policy
    from zoo_core.mdp import MDP as MDP
    from zoo_core.mdp import GenerativeMDP as GenerativeMDP
    from zoo_core.mdp import TabularMDP as TabularMDP
    from zoo_core.mdp_loading import load_mdp as load_mdp
    from zoo_core.online import OnlineSource as OnlineSource
    from zoo_core.policy import Policy as Policy
    from zoo_core.policy_file import save_policy as save_policy
    from zoo_core.run import Run as Run
    from zoo_core.settings import Range as Range
    from zoo_core.settings import Settings as Settings
    from zoo_core.settings import setting as setting
    from zoo_core.sources import DatasetSource as DatasetSource
    from zoo_core.sources import GenerativeSource as GenerativeSource
    from zoo_core.sources import ModelSource as ModelSource
    from zoo_core.transitions import Transitions as Transitions

_EXPORTS = {
    "api": "train resume evaluate",
    "critic": "Critic",
    "dataset": "Dataset load_dataset",
    "errors": "InputError RunFailed",
    "learner": "Learner",
    "loading": "load_policy",
    "mdp": "MDP GenerativeMDP TabularMDP",
    "mdp_loading": "load_mdp",
    "online": "OnlineSource",
    "policy": "Policy",
    "policy_file": "save_policy",
    "run": "Run",
    "settings": "Range Settings setting",
    "sources": "DatasetSource GenerativeSource ModelSource",
    "transitions": "Transitions",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("zoo_core.registry").core_version()
        if name not in _HOMES:
            raise AttributeError(f"module 'zoo_core' has no attribute {name!r}")
        return getattr(importlib.import_module(f"zoo_core.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
