"""Baird's counterexample: every value is zero, the features can say so, and TD still diverges.

The behaviour visits all states equally, and the predicted policy only the last. The gradient
methods bring the projected Bellman error down, though their weights stay far from zero.
"""

import argparse
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import style

import zoo_core
from zoo_core.errors import Diverged

ROLLOUT = 100


class Watcher:
    """Listens to a run, and keeps its weights and their exact projected Bellman error."""

    def __init__(self) -> None:
        self.weights: list[np.ndarray] = []
        self.errors: list[float] = []

    def zoo_run_progress(self, training: Any, metrics: object = None) -> None:
        """The features span all values, so projecting changes nothing."""
        values = training.critic.v(training.source.spaces.observations.rows())
        self.errors.append(np.sqrt(np.mean((0.99 * values[-1] - values) ** 2)))
        self.weights.append(training.critic.function.weights[:, 0])

    zoo_run_started = zoo_run_progress


def watch(algorithm: str, steps: int) -> Watcher:
    """One run with the book's features and policies, and λ = 0."""
    watcher, ending = Watcher(), ""
    quiet: dict[str, Any] = {
        "track": False,
        "diagnose": False,
        "evaluations": 0,
        "eval_episodes": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        try:
            zoo_core.train(
                algorithm,
                "baird",
                steps=steps,
                n_envs=1,
                rollout_steps=ROLLOUT,
                trace_decay=0,
                anneal=False,
                listeners=[watcher],
                out=folder,
                **quiet,
            )
        except Diverged:
            ending = "diverged"
    print(f"{algorithm:5} error {watcher.errors[0]:.3g} -> {watcher.errors[-1]:.3g}", ending)
    return watcher


def main() -> None:
    """Print the first and last errors, and draw the weights and the errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="shorter runs")
    steps = 12_000 if parser.parse_args().quick else 20_000
    figure, axes = plt.subplots(1, 3, figsize=(9.5, 3.1))
    panels = {"td": axes[0], "tdc": axes[1]}
    for algorithm, colour in (("td", style.FAULT), ("gtd2", style.OTHER_CURE), ("tdc", style.CURE)):
        watcher = watch(algorithm, steps)
        times = ROLLOUT * np.arange(len(watcher.errors))
        axes[2].semilogy(times, watcher.errors, color=colour, label=algorithm)
        if algorithm in panels:
            panels[algorithm].plot(times, watcher.weights, color=colour, linewidth=1)
            panels[algorithm].set(title=f"The eight weights of {algorithm}", xlabel="steps")
    axes[2].set(title="Projected Bellman error", xlabel="steps")
    axes[2].legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
