"""zoo's side. Time is read from outside the learner, so logging and tracking are in it."""

import contextlib
import json
import os
import tempfile
import timeit
from pathlib import Path
from typing import Any

from benchmarks.speed.job import WARM_UP, Job, Measurement, Stopwatch, play, time_command

OFFLINE_ITERATIONS = 10
COMMAND = "-m zoo_core train ppo CartPole-v1"


class Timer(Stopwatch):
    """A listener that counts steps, or `each` for every iteration."""

    def __init__(self, start: float, each: int | None = None) -> None:
        super().__init__(start)
        self.each = each

    def zoo_run_started(self, training: Any) -> None:
        """Nothing is done yet."""
        self.mark(0)

    def zoo_run_progress(self, training: Any, metrics: Any) -> None:
        """An iteration is over."""
        source = training.source
        self.mark(source.iterations * self.each if self.each else source.steps)


def train(job: Job, timer: Timer, **options: Any) -> tuple[Any, Measurement]:
    """The policy and the timer's reading, of a run with no presets, diagnosis or curve."""
    import zoo_core

    plain = {"presets": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    run = zoo_core.train(seed=job.seed, listeners=[timer], **plain | job.options | options)
    if run.record["track"] and run.mlflow_run_id is None:
        raise SystemExit("The run did not reach MLflow.")
    return run.policy, timer.read()


def learn(job: Job) -> Measurement:
    """A neural method, online or from a log."""
    settings, each = job.settings("zoo"), None
    budget: dict[str, Any] = {"steps": job.length}
    if job.inputs:
        each = max(job.length // OFFLINE_ITERATIONS, 1)
        budget = {"dataset": job.inputs, "iterations": OFFLINE_ITERATIONS, "updates": each}
        budget["holdout"] = 0
    # The peers play greedily, and by default zoo may save a policy that draws its actions.
    timer = Timer(WARM_UP * job.length, each)
    policy, measured = train(job, timer, save="mode", **settings, **budget)
    return measured | {
        "result": settings.get("mdp") and play(policy, settings["mdp"], policy.reset)
    }


def lspi(job: Job) -> Measurement:
    """The second of two fits, with the making of its features."""
    import zoo_core

    mdp = zoo_core.load_mdp("pendulum-balance")
    log = zoo_core.load_dataset(job.inputs, spaces=mdp.spaces)
    options = {"algorithm": "lspi", "dataset": log, "holdout": 0, "iterations": job.length}
    options |= {"gamma": mdp.discount, "inertia": 0, "ridge": 1e-12, **mdp.preset("lspi")}
    train(job, Timer(0, 1), track=False, **options)
    policy, measured = train(job, Timer(0, 1), **options)
    if measured["count"] != job.length:
        raise SystemExit(f"LSPI settled after {measured['count']} solves: shorten the work.")
    return measured | {"result": policy.critic.v(log.transitions.observations).mean().item()}


def value_iteration(job: Job) -> Measurement:
    """With a tolerance that it cannot meet, so that it does every sweep."""
    from benchmarks.speed.sides.inputs import large_garnet

    mdp, timer = large_garnet(), Timer(WARM_UP * job.length, 1)
    options = {"iterations": job.length, "gamma": 0.99, "tolerance": 1e-300}
    policy, measured = train(job, timer, algorithm="value-iteration", mdp=mdp, **options)
    return measured | {"result": policy.critic.v(mdp.spaces.observations.rows()).mean().item()}


def _short_run() -> Measurement:
    """In a folder of its own, so that the next run finds no MLflow database."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return time_command(f"{COMMAND} --steps 2048 --eval-episodes 1")


def command(job: Job) -> Measurement:
    """`zoo train`, with the defaults or the work's `settings`, once its caches are filled."""
    _short_run()
    words = f"{COMMAND} --steps {job.length} --seed {job.seed} --out run"
    if job.options.get("settings"):
        settings = job.settings("zoo")
        del settings["algorithm"], settings["mdp"]
        for flag, values in (("--mdp-arg", settings.pop("mdp_args")), ("--set", settings)):
            words += "".join(
                f" {flag} {k}={json.dumps(v).replace(' ', '')}" for k, v in values.items()
            )
    measured = time_command(words)
    from zoo_core import load_policy

    return measured | {"result": play(load_policy("run"), "CartPole-v1")}


def arithmetic_limit(job: Job) -> Measurement:
    """The quickest of some large float32 products. BLAS may not use the widest vectors."""
    import torch

    square = torch.ones(1024, 1024)
    array, blocked = square.numpy(), square.to_mkldnn()
    ways = (lambda: array @ array, lambda: torch.nn.functional.linear(blocked, blocked))
    seconds = min(min(timeit.repeat(way, number=1, repeat=30)) for way in ways)
    return {"seconds": seconds, "count": len(square) ** 3}


def compile_time(job: Job) -> Measurement:
    """How much longer a short run takes with an empty cache than with a full one."""
    _short_run()
    os.environ["ZOO_CACHE_DIR"] = str(Path("cache").resolve())
    first, second = _short_run(), _short_run()
    return first | {key: first[key] - second[key] for key in ("seconds", "cpu_seconds")}
