"""The terms of the finite-sample bounds of FQI and LSPI, beside what is really lost.

The MDP has pairs of states. In each pair one action is better, by a gap from 1 down to 1/200, so
that at any number of samples some gaps are just too small to see. Rewards have noise of ±1. One
feature for each state represents everything. One for each pair cannot: in one pair, the two
states prefer opposite actions. That sets a floor which no samples remove.
"""

import argparse
import tempfile
from typing import Any

import numpy as np
import style
from matplotlib.figure import Figure

import zoo_core
from zoo_core.model import Model

STATES, DISCOUNT = 32, 0.8
FEATURES = {
    "a feature a state": np.eye(STATES),
    "a feature a pair": np.eye(STATES // 2).repeat(2, 0),
}
COLOURS = dict(zip(FEATURES, (style.PLAIN, style.OTHER_PLAIN), strict=True))
METHODS: dict[str, dict[str, Any]] = {"fqi": {"backups": 40}, "lspi": {"inertia": 0}}


def gaps() -> zoo_core.TabularMDP:
    """Each pair of a state and an action has four outcomes: two next states, times the noise."""
    rng, pairs = np.random.default_rng(0), np.arange(2 * STATES)
    advantage = (np.geomspace(1, 1 / 200, STATES // 2) * rng.choice([-1, 1], STATES // 2)).repeat(2)
    advantage[9] *= -1
    means = rng.random(STATES // 2).repeat(2)[:, None] + advantage[:, None] * [-0.5, 0.5]
    first = rng.permutation(STATES // 2).repeat(4) * 2
    there = first[:, None] + [0, 0, 1, 1]
    rewards = means.reshape(-1, 1) + np.array([-1, 1, -1, 1])
    outcomes = pairs.repeat(4), np.full(there.size, 0.25), there.ravel(), rewards.ravel()
    ends, starts = np.zeros(there.size, bool), np.full(STATES, 1 / STATES)
    mdp = zoo_core.TabularMDP(Model(STATES, 2, *outcomes, ends, starts))
    mdp.discount, mdp.max_episode_steps = DISCOUNT, 1
    return mdp


def train(algorithm: str, mdp: Any, features: str, **options: Any) -> dict[str, float]:
    """The real loss, the bound and its terms, as the diagnosis gives them."""
    options |= {"features": {"kind": "matrix", "matrix": FEATURES[features]}}
    options |= {"track": False, "evaluations": 0, "eval_episodes": 1} | METHODS[algorithm]
    with tempfile.TemporaryDirectory() as out:
        found = zoo_core.train(algorithm, mdp, out=out, **options).diagnosis["bounds"][-1]
    return {"loss": found["loss"], "bound": found["bound"] or np.inf, **found["terms"]}


class Errors(list[float]):
    """Listens to a run, and keeps ‖V* - V‖∞ after each iteration."""

    def zoo_run_progress(self, training: Any, metrics: object) -> None:
        """V is the largest fitted Q."""
        mdp = training.plan.mdp
        best = mdp.evaluation(mdp.optimal_policy(DISCOUNT), DISCOUNT).values
        self.append(abs(best - training.critic.v(mdp.spaces.observations.rows())).max())


def main() -> None:
    """Print the means over the seeds, and draw them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two sizes and one seed")
    quick, mdp = parser.parse_args().quick, gaps()
    sizes, seeds = ([1000, 100_000], 1) if quick else ([1000, 4000, 16_000, 64_000, 256_000], 12)
    figure = Figure(figsize=(10, 3.3))
    losses, terms, start = figure.subplots(1, 3)
    keys = ("loss", "inherent", "sampling", "bound")
    print(f"{'':31}{'n':>8}", *(f"{key:>9}" for key in keys))
    for features, colour in COLOURS.items():
        for algorithm, marker in zip(METHODS, "ox", strict=True):
            runs = [
                [train(algorithm, mdp, features, steps=n, seed=seed) for seed in range(seeds)]
                for n in sizes
            ]
            means = np.array([[[run[key] for key in keys] for run in row] for row in runs]).mean(1)
            for n, row in zip(sizes, means, strict=True):
                print(f"{algorithm:6}{features:25}{n:8}", *(f"{each:9.4f}" for each in row))
            own = algorithm == "fqi"
            look: dict[str, Any] = {"color": colour, "marker": marker, "markerfacecolor": "white"}
            losses.loglog(sizes, means[:, 0], **look, label=features if own else None)
            if own:
                terms.loglog(sizes, means[:, 2], **look, label=f"sampling, {features}")
            if own and means[:, 1].min() > 1e-6:
                terms.loglog(sizes, means[:, 1], "--", color=colour, label=f"inherent, {features}")
        errors = Errors()
        train("fqi", mdp, features, steps=sizes[-1], listeners=[errors])
        start.semilogy(range(1, len(errors) + 1), errors, color=colour)
    rate, steps = np.sqrt(2 * STATES / np.array(sizes)), np.arange(1, 31)
    losses.plot(sizes, rate / 3, ":", color=style.TRUTH, label="∝ √(d/n)")
    terms.plot(sizes, rate, ":", color=style.TRUTH, label="√(d/n)")
    start.plot(steps, errors[0] * DISCOUNT ** (steps - 1), ":", color=style.TRUTH, label="∝ γᴷ")
    losses.set(title="Real loss of fqi (o) and lspi (x)", xlabel="samples n", ylabel="J* - J")
    terms.set(title="The errors in fqi's bound", xlabel="samples n")
    start.set(title="fqi forgets its start", xlabel="iterations K", ylabel="largest error of V")
    terms.set_ylim(top=1.2)
    for axes in (losses, terms, start):
        axes.legend()
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
