"""Prints a hash of the policy that each algorithm learns from fixed seeds, with each access.

A change that should learn nothing new leaves the output as it was, on the same machine:

    python -m benchmarks.policies > before.txt
"""

import hashlib
import itertools
import logging
import sys
import tempfile
from pathlib import Path

import safetensors

import zoo_core
import zoo_data
from zoo_core.registry import registry

PROBLEMS = {
    "chain-walk": {},
    "FrozenLake-v1": {"gamma": 1.0},
    "inventory": {},
    "CartPole-v1": {},
    "mountain-car": {},
    "Pendulum-v1": {},
}
BRIEFLY = {"eval_episodes": 1, "evaluations": 0, "diagnose": False, "holdout": 0, "track": False}


def policy_hash(run: zoo_core.Run) -> str:
    """Of the policy's and the critic's arrays, whose names are their checksums."""
    policy = run.policy
    policy.origin = {}
    zoo_core.save_policy(policy, run.path / "bare")
    with safetensors.safe_open(run.path / "bare", "numpy") as file:
        return hashlib.sha256(" ".join(sorted(file.keys())).encode()).hexdigest()[:12]


def main(names: list[str]) -> None:
    """A line for each algorithm, problem and access that go together."""
    logging.disable()
    logs = {name: zoo_data.collect(name, 2000) for name in PROBLEMS}
    algorithms = [each for each in registry().algorithms.all() if each.name in names or not names]
    for algorithm, (mdp, options) in itertools.product(algorithms, PROBLEMS.items()):
        for access in algorithm.access:
            inputs = {"dataset": logs[mdp]} if access == "dataset" else {"access": access}
            budget = {"iterations": 4} | ({} if access in ("model", "dataset") else {"steps": 6000})
            if "updates" in algorithm.quick and access == "dataset":
                budget["updates"] = 20
            with tempfile.TemporaryDirectory() as folder:
                try:
                    given = inputs | options | budget | BRIEFLY
                    run = zoo_core.train(algorithm.name, mdp, out=Path(folder), seed=1, **given)
                    outcome = f"{policy_hash(run)} {run.iterations} {run.steps}"
                except zoo_core.InputError:
                    continue
                except zoo_core.RunFailed as error:
                    outcome = type(error).__name__
            print(algorithm.name, mdp, access, outcome, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
