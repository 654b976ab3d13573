"""Every algorithm in the registry, and every command, as a call at a size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import zoo_core
import zoo_data
import zoo_lab
from benchmarks.calls import inputs
from benchmarks.calls.inputs import LOG, RUN
from zoo_core.plugin import Access, Algorithm
from zoo_core.registry import registry

SIZES: dict[Access, tuple[int, str]] = {
    "online": (2000, "steps"),
    "generative": (2000, "steps"),
    "model": (300, "states"),
    "dataset": (2000, "rows"),
}
SMALLER = {"sac": 200, "crossq": 200, "td3": 120, "dqn online": 600, "advise": 1200}
"""By the name of an algorithm or of a call, where the usual size would take long."""
ITERATIONS = dict.fromkeys(
    ("cql", "iql", "td3-bc", "rebrac", "bc", "dqn dataset", "fqi", "fqi-lcb"), 3
)
NOT_TIMED = {"train": "has a row for each algorithm", "ui": "runs until it is stopped"}
CONFIG = "config.toml"


@dataclass(frozen=True)
class Ready:
    """A call whose inputs lie in the working folder."""

    words: str
    """What follows `zoo`."""
    python: Callable[[], object] | None = None
    """The same from Python. Without it, the command's function is called."""


@dataclass(frozen=True)
class Call:
    """`prepare(size)` makes the inputs. One with no `size` has none to enlarge."""

    name: str
    prepare: Callable[[int], Ready]
    size: int = 0
    unit: str = ""
    algorithm: str | None = None

    @property
    def sizes(self) -> list[int]:
        """The small one and the tenfold one."""
        return [self.size, 10 * self.size] if self.size else [0]


def algorithms() -> Iterator[Call]:
    """Each with the access that it prefers, and on a log too if it learns a policy from one."""
    for each in registry().algorithms.all():
        on_logs: list[Access] = ["dataset"] * ("dataset" in each.access and each.goal == "control")
        for access in dict.fromkeys([next(iter(each.access)), *on_logs]):
            name, (size, unit) = f"{each.name} {access}", SIZES[access]
            size = SMALLER.get(name) or SMALLER.get(each.name) or size
            yield Call(name, partial(_training, each, access), size, unit, each.name)


def _training(algorithm: Algorithm, access: Access, size: int) -> Ready:
    from zoo_core.runs.config import config_text

    problem = inputs.rover("discrete" not in algorithm.actions)
    if access == "model":
        problem = inputs.maze(size)
    elif access == "generative":
        problem = {"mdp": "car-on-the-hill"}
    elif algorithm.observations == "finite":
        problem = {"mdp": "inventory", "mdp_args": {"capacity": 60}}
    options = inputs.log(size, problem) if access == "dataset" else problem | {"access": access}
    options |= {"steps": size} if access in ("online", "generative") else {}
    if most := ITERATIONS.get(f"{algorithm.name} {access}") or ITERATIONS.get(algorithm.name):
        options["iterations"] = most
    Path(CONFIG).write_text(config_text(options | {"algorithm": algorithm.name, "presets": False}))
    python = partial(zoo_core.train, config=CONFIG, track=False)
    return Ready(f"train --config {CONFIG} --no-track", python)


COMMANDS: list[Call] = []


def command(name: str, size: int = 0, unit: str = "") -> Callable[[Callable[[int], Ready]], None]:
    """Add a call. The first word of its name is the command's."""
    return lambda prepare: COMMANDS.append(Call(name, prepare, size, unit))


def _on_rover(steps: int = 1000) -> None:
    inputs.run("lspi", inputs.rover(), steps=steps)


def _on_log(rows: int) -> None:
    inputs.run("pevi", inputs.log(rows, inputs.rover()), gamma=0.9)


def _later(target: str, *arguments: Any, **options: Any) -> Callable[[], object]:
    return lambda: resolve_name(target)(*arguments, **options)


command("list")(lambda _: Ready("list"))
command("info")(lambda _: Ready("info ppo"))
command("plugin")(lambda _: Ready("plugin new my-method"))
command("check")(lambda _: Ready("check policy-iteration"))


@command("trust")
def _trust(_: int) -> Ready:
    _on_rover()
    return Ready(f"trust {RUN}", partial(zoo_core.trust, RUN))


@command("eval", 200, "episodes")
def _eval(size: int) -> Ready:
    _on_rover()
    return Ready(f"eval {RUN} --episodes {size}", partial(zoo_core.evaluate, RUN, episodes=size))


@command("eval --dataset", 3000, "rows")
def _eval_on_log(size: int) -> Ready:
    _on_rover()
    inputs.log(size, inputs.rover())
    return Ready(f"eval {RUN} --dataset {LOG}", partial(zoo_core.evaluate, RUN, dataset=LOG))


@command("resume", 3000, "steps")
def _resume(size: int) -> Ready:
    inputs.run("sarsa", inputs.rover(), steps=size)
    more = size + 1000
    return Ready(f"resume {RUN} --steps {more}", partial(zoo_core.resume, RUN, steps=more))


@command("collect", 10_000, "steps")
def _collect(size: int) -> Ready:
    _on_rover()
    return Ready(
        f"collect {inputs.ROVER} --steps {size} --policy {RUN} --epsilon 0.2 --out new.csv",
        lambda: zoo_data.save_dataset(
            zoo_data.collect(inputs.ROVER, size, policy=RUN, epsilon=0.2), "new.csv"
        ),
    )


@command("data", 10_000, "rows")
def _data(size: int) -> Ready:
    inputs.log(size, inputs.rover())
    return Ready(f"data {LOG}", lambda: zoo_data.describe(zoo_core.load_dataset(LOG)))


@command("predict", 10_000, "rows")
def _predict(size: int) -> Ready:
    inputs.run("fqi", inputs.log(3000, inputs.rover()), iterations=3, holdout=0)
    Path(LOG).unlink()
    inputs.log(size, inputs.rover())
    return Ready(f"predict {RUN} {LOG} --out new.csv", partial(zoo_data.predict, RUN, LOG))


@command("export", 1000, "states")
def _export(size: int) -> Ready:
    inputs.run("policy-iteration", inputs.maze(size), diagnose=False, eval_episodes=1)
    python = _later("zoo_deploy.exporting:export", RUN, "onnx", "new.onnx")
    return Ready(f"export {RUN} --format onnx --out new.onnx", python)


@command("compare", 1, "seeds")
def _compare(size: int) -> Ready:
    words = f"compare sarsa gq --mdp {inputs.ROVER} --steps 1000 --seeds {size} --jobs 1 --no-track"
    options: dict[str, Any] = {"steps": 1000, "seeds": size, "jobs": 1, "track": False}
    return Ready(words, partial(zoo_lab.compare, ["sarsa", "gq"], inputs.ROVER, **options))


@command("tune", 2, "trials")
def _tune(size: int) -> Ready:
    words = f"tune sarsa {inputs.ROVER} --steps 1000 --trials {size} --seeds 1 --jobs 1 --no-track"
    options: dict[str, Any] = {"steps": 1000, "trials": size, "seeds": 1, "jobs": 1, "track": False}
    return Ready(words, partial(zoo_lab.tune, "sarsa", inputs.ROVER, **options))


@command("report", 5000, "steps")
def _report(size: int) -> Ready:
    inputs.run("sarsa", inputs.rover(), steps=size, rollout_steps=50)
    return Ready(f"report {RUN}", partial(zoo_lab.report, RUN))


@command("report LOG_RUN", 2000, "rows")
def _report_on_log(size: int) -> Ready:
    _on_log(size)
    return Ready(f"report {RUN}", partial(zoo_lab.report, RUN))


@command("play", 2, "episodes")
def _play(size: int) -> Ready:
    inputs.run("policy-iteration", inputs.maze(100))
    python = partial(zoo_lab.play, RUN, out="new.gif", episodes=size)
    return Ready(f"play {RUN} --episodes {size} --out new.gif", python)


@command("sync", 1, "runs")
def _sync(size: int) -> Ready:
    _on_rover()
    return Ready(" ".join(["sync", *inputs.copies(size)]))


def calls() -> list[Call]:
    """All of them. `zoo advise` is the algorithm of that name."""
    return [*algorithms(), *COMMANDS]
