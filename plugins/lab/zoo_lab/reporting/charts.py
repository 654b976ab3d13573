"""Curves and intervals, drawn with Matplotlib into pictures that the page holds inline."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from zoo_lab.reporting.groups import COLOURS, GREY, Group, Problem

STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.h_pad": 0.08,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "text.parse_math": False,  # A user's dollar sign stays one.
}
DOTS_PER_INCH = 144
CURVES: Any = ("-", "--")
LINES: Any = {"optimum": "-", "random play": ":", "first policy": "-."}


@dataclass(frozen=True)
class Panel:
    """Curves of one quantity. A key of the form `a|b` is the first of these that a group logged."""

    title: str
    solid: str
    dashed: str | None = None
    legend: tuple[str, str] = ("", "")
    """What tells the two curves apart."""
    result: str | None = None
    """The key of a run's result that measures the saved policy and the baselines in this way."""
    floor: float | None = None


EARNED = "diagnosis/earned"
LEARNING = [
    Panel(
        "Exact value",
        f"diagnosis/earned_mode|{EARNED}|eval_value",
        EARNED,
        ("mode", "sampling"),
        "value",
    ),
    Panel(
        "Return in evaluation",
        "eval_return",
        "eval_return_sampling",
        ("mode", "sampling"),
        "return_mean",
    ),
    Panel("Return while exploring", "train_return", result="return_mean"),
]
DIAGNOSIS = [
    Panel("Discounted value from the start", EARNED, "diagnosis/believed", ("earned", "believed")),
    Panel("Entropy of the policy", "diagnosis/entropy|entropy"),
    Panel(
        "Explained variance, cut off at -1",
        "diagnosis/explained_variance",
        "explained_variance",
        ("of the truth", "of its own targets"),
        floor=-1,
    ),
    Panel(
        "Bellman residual",
        "diagnosis/residual_on_policy",
        "diagnosis/residual_on_data",
        ("own visits", "training data"),
    ),
    Panel("Step of the policy: total variation", "diagnosis/total_variation"),
    Panel("Step of the policy: KL", "diagnosis/kl"),
    Panel("Share of visits not covered by the data", "diagnosis/uncovered"),
    Panel("Gain of an update", "diagnosis/gain", "diagnosis/predicted_gain", ("real", "predicted")),
    Panel("Shift in occupancy", "diagnosis/occupancy_shift"),
    Panel("Concentrability, where finite", "diagnosis/concentrability"),
    Panel("Step of the policy: change in actions", "diagnosis/action_shift"),
    Panel("Largest value of the critic", "diagnosis/largest_value"),
]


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


def _keys(panel: Panel, group: Group) -> tuple[str | None, str | None]:
    solid = next(filter(group.has, panel.solid.split("|")), None)
    # A large model is solved for the curve more often than for the diagnosis.
    if "eval_value" in panel.solid and group.count("eval_value") > group.count(solid):
        solid = "eval_value"
    has_dashed = panel.dashed and panel.dashed != solid and group.has(panel.dashed)
    return solid, panel.dashed if has_dashed else None


def draw_curves(axes: Axes, problem: Problem, panel: Panel) -> None:
    """Each group's mean and interval, and the levels to hold them against."""
    axis, legend = problem.axis, dict[str, Line2D]()
    keys = [_keys(panel, group) for group in problem.groups]
    for group, own in zip(problem.groups, keys, strict=True):
        for key, line, name in zip(own, CURVES, panel.legend, strict=True):
            if key and (curve := group.curve(key, axis, panel.floor)):
                x, mean, margin = curve
                style = line + ("o" if len(x) < 4 else "")
                axes.plot(x, mean, style, color=group.colour, linewidth=1.5, markersize=4)
                axes.fill_between(x, mean - margin, mean + margin, fc=group.colour, alpha=0.15)
                if not panel.result or any(dashed for _, dashed in keys):
                    legend[name] = Line2D([], [], color="black", linestyle=line)
        if (
            panel.result
            and panel.solid != "train_return"
            and (saved := group.saved(panel.result, axis))
        ):
            axes.plot(
                *saved, "*", color=group.colour, markersize=11, mec="white", mew=0.5, zorder=3
            )
            legend["saved"] = Line2D([], [], color="black", linestyle="", marker="*")
    levels = (
        problem.levels(panel.result or "value") if panel.result or panel.solid == EARNED else []
    )
    for name, level, colour in levels:
        if panel.result or name == "optimum":
            axes.axhline(level, color=colour, linestyle=LINES[name], linewidth=0.9, zorder=1)
            legend[name] = Line2D([], [], color=GREY, linestyle=LINES[name], linewidth=0.9)
    if legend := {name: line for name, line in legend.items() if name}:
        place: Any = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -0.19 if panel.result else -0.27),
            "ncols": 3,
        }
        axes.legend(legend.values(), legend, frameon=False, fontsize=8, borderaxespad=0, **place)
    axes.set(title=panel.title, xlabel="samples" if axis == "steps" else "iterations")
    axes.set_xlim(0, 1.03 * problem.end or None)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _curves(problem: Problem, wanted: Sequence[Panel], height: float) -> Figure | None:
    present = [each for each in wanted if any(any(_keys(each, g)) for g in problem.groups)]
    if not present:
        return None
    figure, places = panels(len(present), height=height)
    for axes, panel in zip(places, present, strict=True):
        draw_curves(axes, problem, panel)
    return figure


def learning_curves(problem: Problem) -> Figure | None:
    """How the policies fared. On a log with no simulator, what the learners logged."""
    exact, sampled, exploring = LEARNING
    # An exact value makes the sampled one needless.
    wanted = exact if any(group.has("eval_value") for group in problem.groups) else sampled
    if problem.elsewhere:  # The diagnosis and the baselines are of the MDP that was learned in.
        key = "eval_value" if wanted is exact else "eval_return"
        wanted = Panel(
            f"{wanted.title}, in the evaluation MDP", key, f"{key}_sampling", exact.legend
        )
    if figure := _curves(problem, [wanted, exploring], 3.6):
        return figure
    rows = (row for group in problem.groups for each in group.metrics for row in each[:1])
    own = {key: None for row in rows for key in row if not key.startswith("diagnosis/")}
    names = [key for key in own if key not in ("iteration", "steps", "seconds")]
    return _curves(problem, [Panel(key, key) for key in names[:6]], 2.6)


def diagnosis_curves(problem: Problem) -> Figure | None:
    """What the diagnosis logged."""
    return _curves(problem, DIAGNOSIS, 2.9)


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
