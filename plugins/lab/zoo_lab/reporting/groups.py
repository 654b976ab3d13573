"""Sorts runs into problems, and within a problem into the seeds of one config."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from zoo_core import Run
from zoo_core.arrays import Array
from zoo_lab.results import problem_name, settings_text

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#555555")
MOST_POINTS = 1000
GREY = "#777777"


def margin(values: Array) -> Array:
    """Of Student's 95% interval for the mean along the first axis; zero for one value."""
    count = len(values)
    if count < 2:
        return np.zeros(values.shape[1:])
    return np.asarray(stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / math.sqrt(count))


@dataclass
class Group:
    """Runs that differ only in their seeds."""

    label: str
    runs: list[Run]
    colour: str

    @cached_property
    def metrics(self) -> list[list[dict[str, float]]]:
        """The rows of each run."""
        return [run.metrics() for run in self.runs]

    def has(self, key: str) -> bool:
        """Whether any run logged this metric."""
        return any(key in row for rows in self.metrics for row in rows)

    def count(self, key: str | None) -> int:
        """How often they logged it."""
        return sum(key in row for rows in self.metrics for row in rows)

    def saved(self, key: str, axis: str) -> tuple[float, float] | None:
        """Where on an axis the saved policies are from, and their mean result."""
        results = [run.result for run in self.runs if run.result[key] is not None]
        when = "steps" if axis == "steps" else "iterations"
        points = [
            (each["best"][axis] if each["best"] else each[when], each[key]) for each in results
        ]
        return tuple(np.mean(points, axis=0)) if points else None

    def levels(self, key: str) -> dict[str, float]:
        """The mean optimum and baselines, by the measure `key` of a result."""
        found: dict[str, list[float]] = {}
        for result in (run.result for run in self.runs):
            baselines = result["baselines"] or {}
            each = {"optimum": result["optimal_value"] if key == "value" else None}
            each["random play"] = baselines.get("random", {}).get(key)
            each["first policy"] = baselines.get("first", {}).get(key)
            for name, level in each.items():
                if level is not None:
                    found.setdefault(name, []).append(level)
        return {name: float(np.mean(levels)) for name, levels in found.items()}

    def curve(
        self, key: str, axis: str, floor: float | None = None
    ) -> tuple[Array, Array, Array] | None:
        """Points on an axis, a metric's mean and its `margin`. A run keeps its last value."""
        series = [{row[axis]: row[key] for row in rows if key in row} for rows in self.metrics]
        if not (series := [each for each in series if each]):
            return None
        x = np.unique(np.concatenate([list(each) for each in series]))
        x = x[np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).astype(int))]
        values = np.array([np.interp(x, list(each), list(each.values())) for each in series])
        values = values if floor is None else values.clip(min=floor)
        with np.errstate(all="ignore"):
            return x, values.mean(axis=0), margin(values)


@dataclass
class Problem:
    """The groups that were run on one MDP or log."""

    name: str
    groups: list[Group]

    @property
    def axis(self) -> str:
        """Samples, if all of the runs draw some and any draws them as it goes; else iterations."""
        runs = [rows for group in self.groups for rows in group.metrics if rows]
        growing = any(rows[0]["steps"] < rows[-1]["steps"] for rows in runs)
        return "steps" if growing and all(rows[-1]["steps"] for rows in runs) else "iteration"

    @property
    def end(self) -> float:
        """Of the longest run, on that axis."""
        axis = self.axis
        return max((rows[-1][axis] for g in self.groups for rows in g.metrics if rows), default=0)

    @property
    def elsewhere(self) -> bool:
        """Whether any curve was measured in another MDP."""
        return any(run.result["eval_mdp"] for group in self.groups for run in group.runs)

    def levels(self, key: str) -> list[tuple[str, float, str]]:
        """Names, levels and colours: one grey line where the groups share a level."""
        each = [(group.levels(key), group.colour) for group in self.groups]
        lines: list[tuple[str, float, str]] = []
        for name in ("optimum", "random play", "first policy"):
            own = [(name, levels[name], colour) for levels, colour in each if name in levels]
            values = [level for _, level, _ in own]
            sampled_alike = name == "random play" and key != "value"
            if own and (sampled_alike or np.allclose(values, values[0])):
                own = [(name, float(np.mean(values)), GREY)]
            lines += own
        return lines


def sort_runs(runs: Sequence[Run], labels: Mapping[Path, str]) -> list[Problem]:
    """`labels` has the names that a comparison gave to some of the runs."""
    sorted_runs: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        config = run.config | {"seed": None, "checkpoint_seconds": None}
        world = [config["dataset"], config["mdp"], config["mdp_args"], config.get("wrap") or []]
        problem = json.dumps(world, sort_keys=True)
        same = json.dumps([labels.get(run.path), config], sort_keys=True)
        sorted_runs.setdefault(problem, {}).setdefault(same, []).append(run)
    problems = []
    colours: dict[str, str] = {}
    for members in (list(each.values()) for each in sorted_runs.values()):
        groups, config = [], members[0][0].config
        for seeds in members:
            label = labels.get(seeds[0].path) or _label(seeds[0], [each[0] for each in members])
            colour = colours.setdefault(label, COLOURS[len(colours) % len(COLOURS)])
            groups.append(Group(label, seeds, colour))
        arguments = f" ({settings_text(config['mdp_args'])})" if config["mdp_args"] else ""
        arguments += "".join(f", {Path(each).name}" for each in config.get("wrap", []))
        problems.append(Problem(problem_name(config) + arguments, groups))
    return problems


def flat_config(run: Run) -> dict[str, Any]:
    """The algorithm's settings and then the rest, with dotted names."""

    def flat(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in values.items():
            nested = isinstance(value, Mapping)
            found |= flat(value, f"{prefix}{key}.") if nested else {prefix + key: value}
        return found

    config = run.config
    del config["seed"]
    return flat(config.pop("settings"), "") | flat(config, "")


def _label(run: Run, firsts: Sequence[Run]) -> str:
    """The algorithm, and what sets this config apart from the others of that algorithm."""
    own, name = flat_config(run), run.config["algorithm"]
    rivals = [flat_config(each) for each in firsts if each.config["algorithm"] == name]
    apart = {k: v for k, v in own.items() if any(rival.get(k) != v for rival in rivals)}
    name = name.rpartition(":")[2]
    return f"{name} {settings_text(apart)}" if apart else name
