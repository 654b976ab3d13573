"""LSTD(λ) on Boyan's chain, whose four features can represent the values exactly (Boyan 2002).

There is no step size to choose, and λ matters little: the error falls as one over the square root
of the samples.
"""

import argparse
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import style

import zoo_core

EXACT = np.array([-24.0, -16.0, -8.0, 0.0])
SAMPLES = 200


class Weights(list[np.ndarray]):
    """Listens to a run, and keeps the weights after each iteration."""

    def zoo_run_progress(self, training: Any, metrics: object) -> None:
        """The critic is a linear function."""
        self.append(training.critic.function.weights[:, 0])


def weights(trace_decay: float, seed: int, steps: int) -> Weights:
    """Of one run."""
    kept = Weights()
    with tempfile.TemporaryDirectory() as folder:
        zoo_core.train(
            "lstd",
            "boyan-chain",
            trace_decay=trace_decay,
            samples=SAMPLES,
            steps=steps,
            seed=seed,
            listeners=[kept],
            out=folder,
            track=False,
            evaluations=0,
            eval_episodes=1,
        )
    return kept


def main() -> None:
    """Print the final weights and draw their errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short run for each λ")
    seeds, steps = (1, 4000) if parser.parse_args().quick else (5, 10_000)
    figure, axis = plt.subplots(figsize=(5.5, 3.4))
    for trace_decay, colour in ((0, style.PLAIN), (0.5, style.OTHER_PLAIN), (1, style.THIRD_PLAIN)):
        runs = np.array([weights(trace_decay, seed, steps) for seed in range(seeds)])
        print(f"λ = {trace_decay:<4}", *(f"{each:7.2f}" for each in runs[:, -1].mean(axis=0)))
        errors = np.sqrt(((runs - EXACT) ** 2).mean(axis=(0, 2)))
        axis.loglog(
            SAMPLES * np.arange(1, len(errors) + 1),
            errors,
            color=colour,
            label=f"λ = {trace_decay}",
        )
    print("exact   ", *(f"{each:7.2f}" for each in EXACT))
    axis.set(xlabel="steps", ylabel="root mean square error of the weights")
    axis.legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
