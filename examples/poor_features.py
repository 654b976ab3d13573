"""API, CPI and NPG on random MDPs whose six features cannot represent the values.

All three get exact advantages, so only the features stand in their way. API fits the advantages
where its policy goes, jumps to the greedy policy, and lands in states where that fit means nothing.
CPI and NPG move little enough for the states that they visit to stay nearly the same.
NPG's logits also have a bias, which is one feature more.
"""

import argparse
import tempfile
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import style

import zoo_core

METHODS: dict[str, dict[str, Any]] = {
    "API": {"algorithm": "cpi", "alpha": 1},
    "CPI, α = 0.1": {"algorithm": "cpi", "alpha": 0.1},
    "NPG, linear softmax": {"algorithm": "npg", "hidden": []},
}


class Values(list[float]):
    """Listens to a run, and keeps the exact value of each policy."""

    def zoo_run_progress(self, training: object, metrics: Mapping[str, float]) -> None:
        """The first step also tells where the run began."""
        if not self:
            self.append(metrics["exact_value"] - metrics["realised_improvement"])
        self.append(metrics["exact_value"])


def losses(options: dict[str, Any], garnet: int, iterations: int) -> np.ndarray:
    """How far below the optimum each policy of a run is."""
    values = Values()
    with tempfile.TemporaryDirectory() as folder:
        run = zoo_core.train(
            mdp="garnet",
            mdp_args={"seed": garnet},
            access="model",
            iterations=iterations,
            listeners=[values],
            out=folder,
            track=False,
            evaluations=0,
            eval_episodes=1,
            **options,
        )
    # A run that has converged stays where it is.
    held = np.pad(values, (0, iterations + 1 - len(values)), "edge")
    return np.asarray(run.result["optimal_value"] - held)


def main() -> None:
    """Print each method's worst drop and final loss, and draw its runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter runs")
    garnets, iterations = (2, 30) if parser.parse_args().quick else (10, 100)
    figure, axes = plt.subplots(1, 3, sharey=True, figsize=(10, 3.2))
    print(f"{f'Mean of {garnets} garnets':22}{'worst drop':>12}{'final loss':>12}")
    colours = style.FAULT, style.CURE, style.OTHER_CURE
    for axis, colour, (name, options) in zip(axes, colours, METHODS.items(), strict=True):
        runs = np.array([losses(options, garnet, iterations) for garnet in range(garnets)])
        drops = np.diff(runs).max(axis=1).clip(min=0)
        print(f"{name:22}{drops.mean():12.2f}{runs[:, -1].mean():12.2f}")
        axis.plot(runs.T, color=colour, alpha=0.35, linewidth=0.7)[0].set_label("one garnet")
        axis.plot(runs.mean(axis=0), color=colour, linewidth=2.5, label="mean")
        axis.set(title=name, xlabel="iteration")
    axes[0].set(ylabel="optimal value less the policy's", ylim=(0, None))
    axes[-1].legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
