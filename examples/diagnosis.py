"""Three faults of distribution shift, each beside its cure, as the diagnosis records them."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import zoo_core
import zoo_data

FAULT, CURE = "#d55e00", "#0072b2"


def train(scratch: str, algorithm: str, mdp: Any, **options: Any) -> zoo_core.Run:
    """A run, also one that diverges, with its findings printed."""
    out = Path(scratch, algorithm)
    try:
        zoo_core.train(algorithm, mdp, out=out, track=False, eval_episodes=1, **options)
    except zoo_core.RunFailed as error:
        print(f"{algorithm}: {error}")
    run = zoo_core.Run(out)
    print(f"{algorithm}: {', '.join(run.diagnosis['flags']) or 'no finding'}")
    return run


def curve(axes: Axes, run: zoo_core.Run, x: str, metric: str, colour: str, label: str) -> None:
    """Draw a metric of the diagnosis."""
    key = f"diagnosis/{metric}"
    points = [(row[x], row[key]) for row in run.metrics() if key in row]
    axes.plot(*zip(*points, strict=True), color=colour, label=label, linewidth=2)


def oscillation(axes: Axes, scratch: str) -> None:
    """Greedy steps against small ones, with the same poor features."""
    for name, colour, label in (
        ("api", FAULT, "greedy steps (api)"),
        ("cpi", CURE, "small steps (cpi)"),
    ):
        run = train(scratch, name, "garnet", iterations=64)
        curve(axes, run, "iteration", "earned", colour, label)
    axes.set(title="Oscillation on a garnet", xlabel="iterations", ylabel="exact value")


def divergence(axes: Axes, scratch: str) -> None:
    """Off-policy TD against its gradient correction."""
    for name, colour, label in (
        ("td", FAULT, "off-policy TD (td)"),
        ("tdc", CURE, "corrected (tdc)"),
    ):
        run = train(scratch, name, "baird", steps=3000, rollout_steps=100)
        curve(axes, run, "steps", "largest_value", colour, label)
    axes.set(title="Divergence on Baird's example", xlabel="samples", yscale="log")
    axes.set_ylabel("largest value of the critic")


def overestimation(axes: Axes, scratch: str, episodes: int) -> None:
    """Planning on a log, without pessimism and with it."""
    mdp = zoo_core.load_mdp("icu-sepsis")
    log = zoo_data.collect(mdp, episodes=episodes, policy="clinicians")
    for place, (name, colour) in enumerate((("fqi", FAULT), ("spibb", CURE))):
        found = train(scratch, name, mdp, dataset=log, holdout=0, evaluations=0).diagnosis
        print(f"{name}: believes {found['believed']:.3f}, earns {found['earned']:.3f}")
        for shift, key, fill in ((-0.2, "believed", "white"), (0.2, "earned", colour)):
            bar = axes.bar(
                place + shift, found[key], 0.36, color=fill, edgecolor=colour, linewidth=2
            )
            axes.bar_label(bar, [f"{key}\n{found[key]:.2f}"], padding=2)
    axes.set_xticks([0, 1], ["no pessimism (fqi)", "pessimistic (spibb)"])
    axes.set(title="Overestimation on sepsis logs", ylabel="probability of survival", ylim=(0, 1.2))
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1])


def main() -> None:
    """Print the findings, and draw diagnosis.png."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="with a smaller log")
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    with tempfile.TemporaryDirectory() as scratch:
        oscillation(first, scratch)
        divergence(second, scratch)
        overestimation(third, scratch, 500 if parser.parse_args().quick else 2000)
    for axes in (first, second, third):
        axes.spines[["top", "right"]].set_visible(False)
    first.legend(frameon=False, loc="lower right")
    second.legend(frameon=False, loc="center right")
    figure.savefig("diagnosis.png", dpi=130)


if __name__ == "__main__":
    main()
