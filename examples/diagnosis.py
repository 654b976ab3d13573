"""Three faults of distribution shift, each beside its cure.

Seeds count from 0, and none is left out. A line is their median, and its band their whole range.
"""

import argparse
import contextlib
import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pessimism
import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import zoo_core

ITERATIONS = 40


def curves(algorithm: str, mdp: str, runs: list[dict[str, Any]], *names: str) -> list[np.ndarray]:
    """For each run, a row of each of these metrics. It prints what the diagnosis found."""
    found, flags = [], Counter[str]()
    for options in runs:
        with tempfile.TemporaryDirectory() as out:
            quiet: dict[str, Any] = {"track": False, "evaluations": 0, "eval_episodes": 1}
            with contextlib.suppress(zoo_core.RunFailed):  # One that diverges is a finding.
                zoo_core.train(algorithm, mdp, out=out, **quiet, **options)
            run = zoo_core.Run(out)
            flags.update(run.diagnosis["flags"] or ["no finding"])
            rows = [row for row in run.metrics() if names[-1] in row]
            found.append(np.array([[row[name] for row in rows] for name in names]))
    for flag, count in flags.most_common():
        print(f"{algorithm}: {flag} in {count} of {len(runs)}")
    return found


def draw(axes: Axes, x: Any, seeds: Any, colour: str, label: str, line: str = "-") -> None:
    """The median and the range."""
    axes.fill_between(x, np.min(seeds, 0), np.max(seeds, 0), color=colour, alpha=0.15, linewidth=0)
    axes.plot(x, np.median(seeds, 0), line, color=colour, label=label, linewidth=2)


def oscillation(above: Axes, below: Axes, garnets: int) -> None:
    """Greedy steps against conservative ones, with the same poor features."""
    runs = [{"mdp_args": {"seed": seed}, "iterations": ITERATIONS} for seed in range(garnets)]
    methods = ("api", style.FAULT, "greedy steps"), ("cpi", style.CURE, "conservative steps")
    for name, colour, label in methods:
        shares = []
        for gains, losses in curves(name, "garnet", runs, "diagnosis/gain", "diagnosis/loss"):
            gained = 100 - 100 * np.append(losses[0] + gains[0], losses) / (losses[0] + gains[0])
            # A run that has ended keeps its last policy.
            shares.append(np.pad(gained, (0, ITERATIONS + 1 - len(gained)), "edge"))
        falls = np.maximum.accumulate(shares, axis=1) - shares
        ends, worst = np.median(shares, 0)[-1], np.median(falls.max(axis=1))
        print(f"{name}: median final gain {ends:.0f}%, median worst fall {worst:.0f}%")
        for axes, values in ((above, shares), (below, falls)):
            draw(axes, range(ITERATIONS + 1), values, colour, f"{label} ({name})")
    above.set(title=f"Oscillation, on {garnets} random MDPs", ylabel="% of the attainable gain")
    below.set(xlabel="iterations", ylabel="% below its own best so far")
    above.set_ylim(top=100)
    below.legend(loc="upper left")
    below.margins(y=0.03)
    below.set_ylim(top=1.25 * below.get_ylim()[1])


def overestimation(above: Axes, below: Axes, sizes: Sequence[int], logs: int) -> None:
    """Planning on a log, without pessimism and with it."""
    mdp = zoo_core.load_mdp("icu-sepsis")
    methods = ("no pessimism", "vi-lcb")
    found = np.array([pessimism.measure(mdp, methods, sizes, seed) for seed in range(logs)])
    for at, (name, label) in enumerate(
        zip(methods, ("no pessimism", "pessimism (vi-lcb)"), strict=True)
    ):
        earned, believed = found[:, at].transpose(2, 0, 1)
        last = np.median(found[:, at, -1], axis=0)
        print(f"{name}: believes {last[1]:.3f} earns {last[0]:.3f}")
        draw(above, sizes, believed, pessimism.COLOURS[name], label, "--")
        draw(below, sizes, earned, pessimism.COLOURS[name], label)
    marks = pessimism.marks(mdp)
    for axes, name in ((above, "optimum"), (below, "optimum"), (below, "clinicians")):
        axes.axhline(marks[name], color=style.TRUTH, linestyle=":", linewidth=1)
        place = (sizes[0], marks[name])
        axes.annotate(name, place, (0, -10), textcoords="offset points", color=style.TRUTH, size=9)
    above.set(title=f"Overestimation, on {logs} logs of sepsis", xscale="log", ylim=(0, 1.03))
    above.set_ylabel("survival that it believes")
    below.set(xlabel="episodes in the log", ylabel="survival that it earns", ylim=(0.765, 0.885))
    above.legend(loc="lower right")


def divergence(above: Axes, below: Axes, seeds: int) -> None:
    """Off-policy TD against its gradient correction."""
    same = {"steps": 3000, "rollout_steps": 100, "n_envs": 1, "trace_decay": 0, "anneal": False}
    runs = [same | {"seed": seed} for seed in range(seeds)]
    names = "steps", "diagnosis/residual_on_data", "diagnosis/largest_value"
    for name, colour, label in (
        ("td", style.FAULT, "plain TD"),
        ("tdc", style.CURE, "gradient TD"),
    ):
        found = curves(name, "baird", runs, *names)
        common = min(each.shape[1] for each in found)
        steps, residuals, sizes = np.stack([each[:, :common] for each in found], axis=1)
        draw(above, steps[0], sizes, colour, f"{label} ({name})", "--")
        draw(below, steps[0], residuals, colour, f"{label} ({name})")
    above.set(title=f"Divergence, in {seeds} runs on Baird", yscale="log")
    above.set_ylabel("largest value that it believes")
    below.set(xlabel="samples", ylabel="Bellman residual", yscale="log")
    above.legend(loc="center right")


def main() -> None:
    """Print the findings, and draw them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed, and small logs")
    quick, figure = parser.parse_args().quick, Figure(figsize=(10.5, 5.6))
    first, second, third = figure.subplots(2, 3, sharex="col").T
    oscillation(*first, 1 if quick else 30)
    overestimation(*second, *(([500, 1000], 1) if quick else (pessimism.SIZES, 10)))
    divergence(*third, 1 if quick else 10)
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
