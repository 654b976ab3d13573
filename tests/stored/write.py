"""Stores tiny runs of every algorithm, as a release does: `python write.py version-N.tar.xz`.

Run it with the released commit installed, once for each format version. Each recipe gives a run
that finished, and one that was interrupted after its first iteration.
"""

import contextlib
import io
import json
import os
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import zoo_core
from zoo_core.cli import main
from zoo_core.registry import load_target, registry
from zoo_core.runs import combine

HOME = "/home/someone/project"
SMALL = {"hidden": [4], "batch_size": 8, "buffer_size": 50, "warmup_steps": 0, "updates": 5}
SMALL |= {"rollout_steps": 16, "n_envs": 2}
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
FLEET = {"episode": "truck", "obs": "wear,site", "action": "decision", "cost": "cost"}
OWN_CODE = """
import gymnasium
import numpy as np


def make():
    return gymnasium.make("CartPole-v1")


def features(observations):
    return np.column_stack([np.ones(len(observations)), observations])
"""
PICTURES = """
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation

BARS = Box(0, 255, (4, 4, 1), np.uint8)


def draw(state):
    return (50 * (state[:, None, None] > np.linspace(-0.1, 0.1, 4)[:, None])).astype(np.uint8)


def alone():
    return TransformObservation(gymnasium.make("CartPole-v1"), draw, BARS)


def keyed():
    env = gymnasium.make("CartPole-v1")
    space = Dict(bars=BARS, state=Box(-9, 9, (4,)))
    return TransformObservation(env, lambda state: {"bars": draw(state), "state": state}, space)
"""
VARIANTS = {
    **{
        f"{name}-pictures-{form}": (name, f"pictures.py:{form}", {})
        for name, form in (("ppo", "alone"), ("ppo", "keyed"), ("dqn", "keyed"))
    },
    **{
        f"fqi-{kind}": ("fqi", "CartPole-v1", {"regressor": {"kind": kind, **options}})
        for kind, options in REGRESSORS.items()
    },
    **{
        f"lspi-{kind}": ("lspi", "MountainCar-v0", {"features": {"kind": kind, **options}})
        for kind, options in FEATURES.items()
    },
    **{
        f"{name}-labels": (name, None, {"dataset": "fleet.csv", "columns": FLEET})
        for name in ("cql", "dqn", "fqi", "lspi", "pevi")
    },
    **{
        f"{name}-online": (name, "CartPole-v1", {"access": "online"})
        for name in ("api", "npg", "trpo")
    },
    "fqi-done": ("fqi", None, {"dataset": "done.csv"}),
    "ppo-continuous": ("ppo", "Pendulum-v1", {}),
    "ppo-linear": ("ppo", "MountainCar-v0", {"hidden": [], "features": "polynomial"}),
    "cpi-sampled": ("cpi", "CartPole-v1", {"regressor": "ridge", "features": "polynomial"}),
    "cql-continuous": ("cql", "Pendulum-v1", {}),
    "lstd-matrix": ("lstd", "boyan-chain", {}),
    "q-learning-masked": ("q-learning", "inventory", {}),
    "q-learning-init": ("q-learning", "chain-walk", {"init": "finished/pevi"}),
    "sarsa-own-code": ("sarsa", "own.py:make", {"features": "own.py:features"}),
}


class Interrupter:
    def zoo_run_progress(self, training, metrics):
        signal.raise_signal(signal.SIGINT)


def recipes():
    for each in registry().algorithms.all():
        mdp = "chain-walk" if "discrete" in each.actions else "Pendulum-v1"
        yield each.name, (each.name, mdp, {})
    yield from VARIANTS.items()


def write_inputs():
    for mdp, file in LOGS.items():
        main(f"collect {mdp} --steps 120 --mdp-arg max_episode_steps=10 --out {file}".split())
    rng, rows = np.random.default_rng(0), ["truck,wear,site,decision,cost"]
    for truck in np.repeat(np.arange(30), 4):
        site = "depot" if truck == 7 else ("north", "south")[truck % 2]
        wear, decision = round(9 * rng.random(), 2), rng.choice(["keep", "replace"])
        rows.append(f"{truck},{wear},{site},{decision},{wear if decision == 'keep' else 5}")
    Path("fleet.csv").write_text("\n".join(rows))
    rows = [f"{rng.integers(3)},{rng.integers(2)},{at % 3},{at % 4 == 3}" for at in range(120)]
    Path("done.csv").write_text("\n".join(["state,action,reward,done", *rows]))
    Path("own.py").write_text(OWN_CODE)
    Path("pictures.py").write_text(PICTURES)


def answers_of(run, rows):
    policy = run.policy
    answers = {"actions": policy.act(rows, rng=np.random.default_rng(0)).tolist()}
    if policy.critic is not None:
        answers["values"] = policy.critic.v(rows).tolist()
    return answers | {"iterations": run.iterations, "steps": run.steps}


def store(folder, name, mdp, options):
    algorithm = registry().algorithms.get(name)
    fields = load_target(algorithm.target).settings_class.model_fields
    inputs = {"mdp": mdp, "mdp_args": {"max_episode_steps": 5}, "steps": 1500, "iterations": 3}
    if mdp is None or list(algorithm.access) == ["dataset"]:
        inputs = {"dataset": LOGS.get(mdp), "iterations": 3}
    small = {key: value for key, value in SMALL.items() if key in fields}
    config = combine(algorithm.quick, small, inputs, options, {"eval_episodes": 1})
    run = zoo_core.train(name, config=config, out=f"finished/{folder}", track=False)
    with contextlib.suppress(KeyboardInterrupt):
        out = f"interrupted/{folder}"
        zoo_core.train(name, config=config, out=out, track=False, listeners=[Interrupter()])
    encoder = run.policy.spaces.observations
    encoder.space.seed(0)
    rows = np.concatenate([encoder.encode(encoder.space.sample()) for _ in range(5)])
    runs = {"finished": run, "interrupted": zoo_core.Run(out)}
    return {"rows": rows.tolist()} | {state: answers_of(each, rows) for state, each in runs.items()}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "x:xz") as archive:
        os.chdir(scratch)
        write_inputs()
        answers = {folder: store(folder, *recipe) for folder, recipe in recipes()}
        Path("answers.json").write_text(json.dumps(answers))
        files = (path for path in Path().rglob("[!.]*.*") if path.suffix != ".pyc")
        for path in sorted(files, key=lambda path: (len(path.parts), path.parts[::-1])):
            content = path.read_bytes()
            if path.suffix in (".json", ".toml"):
                content = content.replace(str(Path.cwd()).encode(), HOME.encode())
            member = tarfile.TarInfo(path.as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
