"""Pessimism on logs of intensive care: what three planners estimate, and what is true.

Patients are drawn from the ICU-Sepsis model and treated as the clinicians in its records did. Each
policy is scored exactly in that model, which is for research and not for care.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import style
from matplotlib.figure import Figure

import zoo_core
from zoo_core.runs import make_plan
from zoo_data import collect

METHODS: dict[str, dict[str, Any]] = {
    "no pessimism": {"algorithm": "vi-lcb", "penalty": 0},
    "vi-lcb": {"algorithm": "vi-lcb"},
    "spibb": {"algorithm": "spibb"},
}
COLOURS = dict(zip(METHODS, (style.FAULT, style.CURE, style.OTHER_CURE), strict=True))
SIZES = [2000, 6000, 20_000, 60_000, 200_000]


def true_and_estimated(method: str, mdp: Any, log: zoo_core.Dataset) -> tuple[float, float]:
    """The model scores the policy here, so the learner needs no run and no held-out episodes."""
    plan = make_plan({"mdp": mdp, "dataset": log, "holdout": 0, **METHODS[method]})
    learner = plan.make_learner(source := plan.make_source())
    while not learner.converged and source.progress < 1:
        learner.step()
        source.iterations += 1
    assert learner.critic is not None
    believed = learner.critic.v(log.transitions.observations[log.starts]).mean()
    return mdp.value(learner.policy, plan.discount), believed


def measure(mdp: Any, methods: Sequence[str], sizes: Sequence[int], seed: int) -> np.ndarray:
    """Both values, for each method and each size to which one log grows."""
    whole = collect(mdp, episodes=sizes[-1], policy="clinicians", seed=seed)
    logs = [whole.select(np.arange(whole.n_episodes) < size) for size in sizes]
    return np.array([[true_and_estimated(method, mdp, log) for log in logs] for method in methods])


def marks(mdp: Any) -> dict[str, float]:
    """The values to compare with."""
    clinicians = mdp.value(mdp.policies()["clinicians"], 1.0)
    return {"optimum": mdp.optimal_value(1.0), "clinicians": clinicians}


def main() -> None:
    """Print both values for each size of log, and draw them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two small logs")
    sizes = [2000, 10_000] if parser.parse_args().quick else SIZES
    mdp = zoo_core.load_mdp("icu-sepsis")
    results, lines = measure(mdp, list(METHODS), sizes, seed=0), marks(mdp)
    for size, values in zip(sizes, results.swapaxes(0, 1), strict=True):
        for method, (true, estimated) in zip(METHODS, values, strict=True):
            print(f"{size:7} {method:12} true {true:.3f} estimated {estimated:.3f}")

    figure = Figure(figsize=(9.5, 3.3))
    axes = figure.subplots(1, 3, sharey=True)
    for panel, (method, colour), values in zip(axes, COLOURS.items(), results, strict=True):
        for value in lines.values():
            panel.axhline(value, color=style.TRUTH, linestyle=":", linewidth=1)
        panel.semilogx(sizes, values[:, 1], "o--", color=colour, mfc="white", label="estimated")
        panel.semilogx(sizes, values[:, 0], "o-", color=colour, label="true")
        panel.set(title=method, xlabel="episodes in the log")
    axes[-1].secondary_yaxis("right").set_yticks(list(lines.values()), list(lines))
    # The lower bounds from small logs lie far below this range, and are printed.
    axes[0].set(ylabel="probability of survival", ylim=(0.7, 1.01))
    axes[0].legend(loc="lower right")
    style.save(figure, __file__)


if __name__ == "__main__":
    main()
