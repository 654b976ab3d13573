"""Curves and intervals, drawn with Matplotlib into pictures that the page holds inline."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from zoo_lab.reporting.groups import COLOURS, Problem

STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "text.parse_math": False,  # A user's dollar sign stays one.
}
DOTS_PER_INCH = 144
LEARNING = {
    "eval_value": "Exact value",
    "eval_return": "Return in evaluation",
    "train_return": "Return while exploring",
}
DIAGNOSIS = {
    "Earned (solid) and believed (dashed)": ("earned", "believed"),
    "Residual: own visits (solid), data (dashed)": ("residual_on_policy", "residual_on_data"),
    "Step of the policy: total variation": ("total_variation",),
    "Step of the policy: KL": ("kl",),
    "Share of visits not covered by the data": ("uncovered",),
    "Gain: real (solid), predicted (dashed)": ("gain", "predicted_gain"),
    "Shift in occupancy": ("occupancy_shift",),
    "Concentrability, where finite": ("concentrability",),
    "Step of the policy: change in actions": ("action_shift",),
    "Largest value of the critic": ("largest_value",),
}


def panels(count: int, columns: int = 3, height: float = 2.6) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(min(11, 7 * columns), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def inline(figure: Figure | None) -> dict[str, Any] | None:
    """The `src` and `width` of an image."""
    if figure is None:
        return None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return {"src": source, "width": round(figure.get_figwidth() * 96)}


def draw_curves(axes: Axes, problem: Problem, title: str, keys: Sequence[str]) -> None:
    """Each group's mean and interval. A second metric is dashed."""
    axis = problem.axis
    for group in problem.groups:
        for key, line in zip(keys, ("-", "--"), strict=False):
            if curve := group.curve(key, axis):
                x, mean, margin = curve
                style = line + ("o" if len(x) < 4 else "")
                axes.plot(x, mean, style, color=group.colour, linewidth=1.5, markersize=4)
                axes.fill_between(x, mean - margin, mean + margin, fc=group.colour, alpha=0.15)
    axes.set(title=title, xlabel="samples" if axis == "steps" else "iterations")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curves(problem: Problem, wanted: Mapping[str, Sequence[str]], height: float) -> Figure | None:
    present = {
        title: keys
        for title, keys in wanted.items()
        if any(group.has(key) for group in problem.groups for key in keys)
    }
    if not present:
        return None
    figure, places = panels(len(present), height=height)
    for axes, (title, keys) in zip(places, present.items(), strict=True):
        draw_curves(axes, problem, title, keys)
    return figure


def learning_curves(problem: Problem) -> Figure | None:
    """How the policies fared. On a log with no simulator, what the learners logged."""
    # An exact value makes the sampled one needless.
    left_out = "eval_return" if any(group.has("eval_value") for group in problem.groups) else None
    wanted = {title: [key] for key, title in LEARNING.items() if key != left_out}
    if figure := _curves(problem, wanted, 3.4):
        return figure
    rows = (row for group in problem.groups for each in group.metrics for row in each[:1])
    own = {key: None for row in rows for key in row if not key.startswith("diagnosis/")}
    names = [key for key in own if key not in ("iteration", "steps", "seconds")]
    return _curves(problem, {key: [key] for key in names[:6]}, 2.6)


def diagnosis_curves(problem: Problem) -> Figure | None:
    """What the diagnosis logged."""
    wanted = {title: [f"diagnosis/{key}" for key in keys] for title, keys in DIAGNOSIS.items()}
    return _curves(problem, wanted, 2.5)


def intervals(ranking: Mapping[str, Any], colours: Mapping[str, str]) -> Figure | None:
    """Each contestant's runs, their interquartile mean and its interval."""
    if not (rows := [row for row in ranking["rows"] if row["iqm"] is not None]):
        return None
    figure, [axes] = panels(1, height=0.8 + 0.35 * len(rows))
    for place, row in enumerate(rows):
        colour = colours.get(row["label"], COLOURS[-1])
        axes.plot(row["scores"], np.full(len(row["scores"]), place), ".", color=colour, alpha=0.6)
        if row["interval"]:
            axes.hlines(place, *row["interval"], color=colour, linewidth=12, alpha=0.3)
        axes.plot(row["iqm"], place, "|", color=colour, markersize=16, markeredgewidth=2.5)
    if ranking["logged_value"] is not None:
        axes.axvline(ranking["logged_value"], color="black", linestyle=":", label="logged policy")
        axes.legend(frameon=False)
    axes.set_yticks(range(len(rows)), [row["label"][:40] for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=ranking["measure"])
    return figure


def trials(tried: Sequence[Mapping[str, Any]]) -> Figure:
    """The score of each trial, in order and against each setting. Pruned trials are hollow."""
    scored = [trial for trial in tried if trial["score"] is not None]
    names = list(dict.fromkeys(name for trial in scored for name in trial["settings"]))
    figure, places = panels(1 + len(names))
    for axes, name in zip(places, [None, *names], strict=True):
        shown = [trial for trial in scored if name is None or name in trial["settings"]]
        x = [trial["number"] if name is None else trial["settings"][name] for trial in shown]
        if not all(type(value) in (int, float) for value in x):
            x = [str(value) for value in x]
        elif name and min(x) > 0 and np.median(x) < max(x) / 5:
            x, name = np.log10(x).tolist(), f"log10 of {name}"
        fills = [COLOURS[0] if trial["state"] == "complete" else "white" for trial in shown]
        axes.scatter(x, [trial["score"] for trial in shown], c=fills, edgecolors=COLOURS[0])
        axes.set(xlabel=name or "trial", ylabel="score")
    return figure
