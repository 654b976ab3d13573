"""Fitted Q-iteration with extra trees on the car on the hill (Ernst, Geurts and Wehenkel 2005).

It learns from 1,000 random episodes, of which only a few reach the top. The score is the mean
discounted return from a grid of states; the best possible is 0.36.
"""

import argparse
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import style

import zoo_core

PAPER: dict[str, Any] = {
    "episodes": 1000,
    "backups": 50,
    "regressor": {"kind": "extra-trees", "trees": 50, "leaf_size": 1},
}
QUICK = {"samples": 3000, "backups": 15, "regressor": PAPER["regressor"] | {"trees": 3}}


class Scores(dict[int, float]):
    """Listens to a run, and scores the first policy and every third."""

    def zoo_run_progress(self, training: Any, metrics: object) -> None:
        """Scoring uses the MDP, and none of the learner's budget."""
        if (iteration := training.source.iterations) == 1 or iteration % 3 == 0:
            self[iteration] = training.plan.mdp.scores(training.policy)["grid_score"]
            print(f"iteration {iteration:2}  score {self[iteration]:.3f}", flush=True)


def main() -> None:
    """Print the scores, and draw them beside the final values and actions."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few trees, on few uniform samples")
    options: dict[str, Any] = QUICK if parser.parse_args().quick else PAPER
    options |= {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    scores = Scores()
    with tempfile.TemporaryDirectory() as folder:
        zoo_core.train("fqi", "car-on-the-hill", listeners=[scores], out=folder, **options)
        policy = zoo_core.load_policy(folder)
    assert policy.critic is not None

    positions, speeds = np.meshgrid(np.linspace(-1, 1, 120), np.linspace(-3, 3, 120))
    rows = policy.spaces.observations.encode_batch(np.column_stack([positions.flat, speeds.flat]))
    figure, (curve, values, actions) = plt.subplots(1, 3, figsize=(10, 3.1))
    curve.plot(list(scores), list(scores.values()), color=style.PLAIN, marker="o")
    curve.axhline(0.36, color=style.TRUTH, linestyle=":")
    curve.set(title="Score (dotted: the optimum)", xlabel="iteration")
    heights = policy.critic.v(rows).reshape(positions.shape)
    figure.colorbar(
        values.contourf(positions, speeds, heights, np.linspace(-1, 1, 11), cmap="BuGn")
    )
    actions.pcolormesh(
        positions, speeds, policy.act(rows).reshape(positions.shape), cmap="BuGn", vmax=1.1
    )
    values.set(title="Value", xlabel="position", ylabel="speed")
    actions.set(title="Action (dark: push right)", xlabel="position")
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
