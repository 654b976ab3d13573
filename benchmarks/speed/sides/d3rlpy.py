"""d3rlpy's side."""

import d3rlpy
import numpy as np

from benchmarks.speed.job import WARM_UP, Job, Measurement, Stopwatch, play


def learn(job: Job) -> Measurement:
    """With no logger and no progress bar."""
    d3rlpy.seed(job.seed)
    data, watch = np.load(job.inputs), Stopwatch(WARM_UP * job.length)
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    settings = job.settings("d3rlpy")
    config = getattr(d3rlpy.algos, settings.pop("algorithm") + "Config")
    environment = settings.pop("environment", None)
    algorithm = config(**settings).create(device="cpu:0")
    algorithm.fit(
        d3rlpy.dataset.MDPDataset(*(data[name] for name in names)),
        n_steps=job.length,
        n_steps_per_epoch=job.length,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda _algorithm, _epoch, step: watch.mark(step),
    )
    measured = watch.read() | {"result": None}
    if environment:
        measured["result"] = play(lambda seen: algorithm.predict(seen[None])[0], environment)
    return measured
