"""d3rlpy's return and updates on each of some logs, as JSON. It runs in d3rlpy's environment.

python _d3rlpy.py ALGORITHM ENVIRONMENT SETTINGS_JSON RESULT_FILE LOG.npz...

With `seconds` among the settings it learns for so much CPU time, with its own defaults.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy import algos, optimizers, preprocessing


def configure(name: str, continuous: bool, settings: dict[str, Any]) -> Any:
    """zoo's sizes and schedule, with d3rlpy's own weights for the penalties."""

    def adam(delay: int = 1) -> Any:
        cosine = optimizers.CosineAnnealingLRFactory(T_max=settings["updates"] // delay)
        return optimizers.AdamFactory(lr_scheduler_factory=cosine)

    rate, network = (
        settings["learning_rate"],
        d3rlpy.models.VectorEncoderFactory(settings["hidden"]),
    )
    common = {
        "batch_size": settings["batch_size"],
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler() if continuous else None,
    }
    alone = {"learning_rate": rate, "encoder_factory": network, "optim_factory": adam()}
    if name == "bc":
        config = algos.BCConfig if continuous else algos.DiscreteBCConfig
        return config(**common, **alone)
    if not continuous:
        interval = round(1 / settings["tau"])
        return algos.DiscreteCQLConfig(**common, **alone, target_update_interval=interval)
    for role, delay in (("actor", 2 if name == "td3-bc" else 1), ("critic", 1)):
        common[f"{role}_learning_rate"], common[f"{role}_encoder_factory"] = rate, network
        common[f"{role}_optim_factory"] = adam(delay)
    common |= {"tau": settings["tau"], "reward_scaler": preprocessing.StandardRewardScaler()}
    if name == "iql":
        return algos.IQLConfig(**common, value_encoder_factory=network)
    if name == "td3-bc":
        return algos.TD3PlusBCConfig(**common)
    fixed_weight = {"alpha_learning_rate": 0.0, "temp_learning_rate": rate}
    return algos.CQLConfig(**common, **fixed_weight, n_action_samples=settings["action_samples"])


def own_defaults(name: str) -> Any:
    """With the scalers of its scripts for D4RL. BC has no script, and gets TD3+BC's."""
    if name == "iql":
        return algos.IQLConfig(reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000))
    config = {"bc": algos.BCConfig, "td3-bc": algos.TD3PlusBCConfig, "rebrac": algos.ReBRACConfig}
    return config[name](observation_scaler=preprocessing.StandardObservationScaler())


def fit(algorithm: Any, dataset: Any, updates: int, at_a_time: int) -> Any:
    """Yields after each `at_a_time` updates, and writes nothing."""
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    return algorithm.fitter(dataset, updates, at_a_time, save_interval=updates, **quiet)


def fit_for(algorithm: Any, dataset: Any, seconds: float) -> None:
    """The clock starts after the scalers are fitted. IQL's script anneals the actor's step size."""
    start = None
    for _ in fit(algorithm, dataset, 10**9, 20):
        start = start or time.process_time()
        if (spent := (time.process_time() - start) / seconds) >= 1:
            break
        if isinstance(algorithm, algos.IQL):
            [group] = algorithm.impl.modules.actor_optim.optim.param_groups
            group["lr"] = algorithm.config.actor_learning_rate * (1 + math.cos(math.pi * spent)) / 2


def mean_return(algorithm: Any, environment: str, episodes: int, seed: int) -> float:
    """Of the first episode in each of several environments."""
    envs = gymnasium.make_vec(environment, episodes, vectorization_mode="sync")
    observations, _ = envs.reset(seed=10_000 * (seed + 1))
    returns, going = np.zeros(episodes), np.ones(episodes, bool)
    while going.any():
        observations, rewards, ended, cut, _ = envs.step(algorithm.predict(observations))
        returns += rewards * going
        going &= ~(ended | cut)
    return float(returns.mean())


def main() -> None:
    """The seed of a log is its position."""
    name, environment, settings_text, result, *logs = sys.argv[1:]
    settings, results = json.loads(settings_text), []
    torch.set_num_threads(1)
    for seed, log in enumerate(map(np.load, logs)):
        d3rlpy.seed(seed)
        columns = ("observations", "actions", "rewards", "terminals", "timeouts")
        dataset = d3rlpy.dataset.MDPDataset(*(log[column] for column in columns))
        if "seconds" in settings:
            algorithm = own_defaults(name).create(device="cpu:0")
            fit_for(algorithm, dataset, settings["seconds"])
        else:
            algorithm = configure(name, log["actions"].ndim > 1, settings).create(device="cpu:0")
            list(fit(algorithm, dataset, settings["updates"], settings["updates"]))
        earned = mean_return(algorithm, environment, settings["episodes"], seed)
        results.append({"return": earned, "updates": algorithm.grad_step})
    Path(result).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
