"""Stores a tiny run of every algorithm, as a release writes it: `python write.py version-N.zip`.

Run it once for each new format version. An archive that is in a release never changes.
"""

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import zoo_core
from zoo_core.cli import main
from zoo_core.config import combine
from zoo_core.registry import load_target, registry

SMALL = {"hidden": [4], "batch_size": 8, "buffer_size": 50}
LOGS = {"chain-walk": "chain.csv", "Pendulum-v1": "pendulum.parquet"}
REGRESSORS = {
    "ridge": {},
    "neighbours": {},
    "svr": {},
    "extra-trees": {"trees": 2},
    "network": {"hidden": [4], "updates": 10},
}
FEATURES = {
    "polynomial": {},
    "rbf": {"centres": 2},
    "fourier": {"order": 1},
    "random-fourier": {"count": 4},
    "tiles": {"tiles": 1, "tilings": 2},
}
VARIANTS = {
    **{
        f"fqi-{kind}": ("fqi", "CartPole-v1", {"regressor": {"kind": kind, **options}})
        for kind, options in REGRESSORS.items()
    },
    **{
        f"lspi-{kind}": ("lspi", "MountainCar-v0", {"features": {"kind": kind, **options}})
        for kind, options in FEATURES.items()
    },
    "ppo-continuous": ("ppo", "Pendulum-v1", {}),
    "ppo-linear": ("ppo", "MountainCar-v0", {"hidden": [], "features": "polynomial"}),
    "cpi-sampled": ("cpi", "CartPole-v1", {"regressor": "ridge", "features": "polynomial"}),
    "lstd-matrix": ("lstd", "boyan-chain", {}),
    "q-learning-masked": ("q-learning", "inventory", {}),
}


def runs():
    for each in registry().algorithms.all():
        mdp = "chain-walk" if "discrete" in each.actions else "Pendulum-v1"
        yield each.name, (each.name, mdp, {})
    yield from VARIANTS.items()


def store(folder, name, mdp, options):
    algorithm = registry().algorithms.get(name)
    fields = load_target(algorithm.target).settings_class.model_fields
    inputs = {"mdp": mdp, "mdp_args": {"max_episode_steps": 5}, "steps": 200, "iterations": 2}
    if list(algorithm.access) == ["dataset"]:
        inputs = {"dataset": LOGS[mdp], "iterations": 1}
    small = {key: value for key, value in SMALL.items() if key in fields}
    config = combine(algorithm.quick, small, options, inputs, {"eval_episodes": 1})
    run = zoo_core.train(name, config=config, out=folder, track=False)
    policy = run.policy
    encoder = policy.spaces.observations
    encoder.space.seed(0)
    rows = np.concatenate([encoder.encode(encoder.space.sample()) for _ in range(5)])
    answers = {"rows": rows, "actions": policy.act(rows, rng=np.random.default_rng(0))}
    if policy.critic is not None:
        answers["values"] = policy.critic.v(rows)
    return {key: array.tolist() for key, array in answers.items()}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(target, "x", zipfile.ZIP_LZMA) as archive,
    ):
        os.chdir(scratch)
        for mdp, file in LOGS.items():
            main(f"collect {mdp} --steps 120 --mdp-arg max_episode_steps=10 --out {file}".split())
        answers = {folder: store(folder, *recipe) for folder, recipe in runs()}
        archive.writestr("answers.json", json.dumps(answers))
        for path in sorted(Path().rglob("[!.]*.*")):
            content = path.read_bytes()
            if path.suffix in (".json", ".toml"):
                content = content.replace(f"{Path.cwd()}/".encode(), b"")
            archive.writestr(path.as_posix(), content)
