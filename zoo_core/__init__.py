"""Reinforcement learning that you can trust: the interfaces, the registry and the run loop."""

from typing import TYPE_CHECKING

from zoo_core.lazy import exports

if TYPE_CHECKING:
    from zoo_core.api import evaluate as evaluate
    from zoo_core.api import resume as resume
    from zoo_core.api import train as train
    from zoo_core.api import trust as trust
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

exports(
    __name__,
    {
        "api": "train resume evaluate trust",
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
    },
)
