"""Costs of a few percent, which the noise between one run and the next would hide."""

import multiprocessing
import statistics
from dataclasses import replace
from typing import Any

import psutil

from benchmarks.speed.job import STRETCH, Job, Measurement
from benchmarks.speed.sides import zoo
from zoo_mlflow.stores import read_link


class TrackingTimer(zoo.Timer):
    """Also reads the CPU time of the tracking process, when timing starts and at the end."""

    def __init__(self, start: float) -> None:
        super().__init__(start)
        self.tracking: list[float] = []
        self.points: list[int] = []

    def zoo_run_progress(self, training: Any, metrics: Any) -> None:
        """An iteration is over."""
        super().zoo_run_progress(training, metrics)
        if self.first is self.last or training.source.progress == 1:
            [worker] = psutil.Process().children()
            self.tracking.append(sum(worker.cpu_times()[:2]))
            self.points.append(read_link(training.run.path).get("points", 0))


def tracking(job: Job) -> Measurement:
    """The tracking process's CPU time over the learner's, when it follows a long run throughout."""
    from zoo_mlflow import plugin

    plugin.ONE_CORE_DELAY, steps = 0.0, STRETCH * job.length
    timer = TrackingTimer(steps / 2)  # By then the first thousand points of each curve are sent.
    _, measured = zoo.train(job, timer, **job.settings("zoo"), steps=steps)
    if not 0 < timer.points[0] < timer.points[-1]:
        raise SystemExit(f"MLflow was not receiving the run while it was timed: {timer.points}.")
    first, *_, last = timer.tracking
    return {"share": (last - first) / measured["cpu_seconds"], "fixed_seconds": first}


def longer(job: Job) -> Measurement:
    """A long run's CPU time over that of the short runs that share its core all the while."""
    zoo.learn(job)  # Each run is a fresh fork of this process, with nothing left to import.
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        waiting = pool.apply_async(zoo.learn, [replace(job, length=STRETCH * job.length)])
        shorts: list[Measurement] = []
        while not shorts or not waiting.ready():
            shorts.append(pool.apply(zoo.learn, [replace(job, seed=len(shorts))]))
        long = waiting.get()
    short_cost = statistics.mean(run["cpu_seconds"] / run["count"] for run in shorts)
    return {
        "times": STRETCH * long["cpu_seconds"] / long["count"] / short_cost,
        "megabytes": long["megabytes"],
        "short_megabytes": shorts[0]["megabytes"],
    }
