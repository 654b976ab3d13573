"""Rejax, which compiles gymnax's CartPole and its PPO into one program."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.speed.job import Job, Measurement, peak_megabytes, play, time_command


def _compiled(job: Job) -> tuple[Any, Any, Any]:
    """The algorithm, its training loop and its seed. It evaluates nothing."""
    import jax
    from rejax import PPO

    settings = job.settings("rejax") | {"total_timesteps": job.length, "eval_freq": job.length}
    algorithm = PPO.create(**settings, skip_initial_evaluation=True)
    algorithm, key = algorithm.replace(eval_callback=lambda *_: 0.0), jax.random.PRNGKey(job.seed)
    return algorithm, jax.jit(algorithm.train).lower(key).compile(), key


def _play(actor: Any, weights: Any) -> float:
    """The mode, in Gymnasium's CartPole."""
    import jax

    mode = jax.jit(lambda seen: actor.apply(weights, seen[None], method="_action_dist").mode()[0])
    return play(lambda seen: int(mode(seen)), "CartPole-v1")


def learn(job: Job) -> Measurement:
    """The compiled loop alone."""
    import jax

    algorithm, train, key = _compiled(job)
    began, before = time.perf_counter(), time.process_time()
    state = jax.block_until_ready(train(key))[0]
    times = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - before}
    timed = times | {"count": int(state.global_step), "megabytes": peak_megabytes()}
    return timed | {"result": _play(algorithm.actor, state.actor_ts.params)}


def command(job: Job) -> Measurement:
    """This module as a script that trains and saves the weights, since Rejax has no command."""
    from flax.serialization import msgpack_restore
    from rejax import PPO

    measured = time_command(f"-m {__name__} {json.dumps(asdict(job), separators=(',', ':'))}")
    weights = msgpack_restore(Path("weights").read_bytes())
    return measured | {"result": _play(PPO.create(**job.settings("rejax")).actor, weights)}


if __name__ == "__main__":
    from flax.serialization import to_bytes

    _, loop, seed = _compiled(Job(**json.loads(sys.argv[1])))
    Path("weights").write_bytes(to_bytes(loop(seed)[0].actor_ts.params))
