"""d3rlpy's return on each of some logs, as a JSON list. It runs in d3rlpy's own environment.

python _d3rlpy.py ALGORITHM ENVIRONMENT SETTINGS_JSON RESULT_FILE LOG.npz...
"""

import json
import sys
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
    settings, returns = json.loads(settings_text), []
    torch.set_num_threads(1)
    for seed, log in enumerate(map(np.load, logs)):
        d3rlpy.seed(seed)
        columns = ("observations", "actions", "rewards", "terminals", "timeouts")
        algorithm = configure(name, log["actions"].ndim > 1, settings).create(device="cpu:0")
        algorithm.fit(
            d3rlpy.dataset.MDPDataset(*(log[column] for column in columns)),
            n_steps=settings["updates"],
            n_steps_per_epoch=settings["updates"],
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )
        returns.append(mean_return(algorithm, environment, settings["episodes"], seed))
    Path(result).write_text(json.dumps(returns))


if __name__ == "__main__":
    main()
