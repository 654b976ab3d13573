"""RLtools, from Python, on Gymnasium's Pendulum. It compiles each algorithm on first use."""

from typing import Any

import gymnasium
import numpy as np

from benchmarks.speed.job import WARM_UP, Job, Measurement, Stopwatch, play

PENDULUM, TORQUE = "Pendulum-v1", 2.0


class UnitActions(gymnasium.Wrapper):
    """RLtools acts between -1 and 1. This costs less than Gymnasium's `RescaleAction`."""

    def __init__(self, seed: int) -> None:
        super().__init__(gymnasium.make(PENDULUM, disable_env_checker=True))
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        """Scale the action."""
        return self.env.step(TORQUE * action)


def learn(job: Job) -> Measurement:
    """With no evaluation. A step of its loop is one of the environment, or a whole rollout."""
    import rltools

    settings = job.settings("rltools")
    algorithm = getattr(rltools, settings.pop("algorithm"))
    each = settings.get("N_ENVIRONMENTS", 1) * settings.get("ON_POLICY_RUNNER_STEPS_PER_ENV", 1)
    settings |= {"STEP_LIMIT": job.length // each, "enable_evaluation": False}
    name = job.work.replace("-", "_")
    module = algorithm(lambda: UnitActions(job.seed), interface_name=name, **settings)
    state, watch = module.State(job.seed), Stopwatch(WARM_UP * job.length)
    for done in range(job.length // each):
        state.step()
        watch.mark((done + 1) * each)
    return watch.read() | {"result": play(lambda s: TORQUE * np.array(state.action(s)), PENDULUM)}
