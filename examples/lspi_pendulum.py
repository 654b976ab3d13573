"""How long LSPI balances a pendulum, by the number of random episodes that it learns from.

A random episode falls within about nine steps. The policy is scored on 100 episodes of at most
3,000 steps (Lagoudakis and Parr 2003).
"""

import argparse
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import style

import zoo_core


def balanced_steps(episodes: int, seed: int) -> float:
    """The score of one run."""
    with tempfile.TemporaryDirectory() as folder:
        run = zoo_core.train(
            "lspi",
            "pendulum-balance",
            episodes=episodes,
            seed=seed,
            out=folder,
            track=False,
            evaluations=0,
            eval_episodes=1,
        )
    return float(run.scores["balanced_steps"])


def main() -> None:
    """Print and draw the scores."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two sizes and one seed")
    sizes, seeds = ((3, 1000), 1) if parser.parse_args().quick else ((3, 10, 30, 100, 300, 1000), 5)
    scores = np.array([[balanced_steps(size, seed) for seed in range(seeds)] for size in sizes])
    print(f"{'episodes':>8}{'mean':>8}{'worst':>8}{'best':>8}")
    for size, row in zip(sizes, scores, strict=True):
        print(f"{size:8}{row.mean():8.0f}{row.min():8.0f}{row.max():8.0f}")
    figure, axis = plt.subplots(figsize=(5.5, 3.4))
    axis.plot(sizes, scores, "o", color=style.PLAIN, alpha=0.3)[0].set_label("one seed")
    axis.plot(sizes, scores.mean(axis=1), color=style.PLAIN, label="mean")
    axis.set(xscale="log", xlabel="random episodes", ylabel="steps balanced", ylim=(0, 3100))
    axis.legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
