"""Pessimism on logs of intensive care: what three planners estimate, and what is true.

Patients are drawn from the ICU-Sepsis model and treated as the clinicians in its records did. Each
policy is scored exactly in that model, which is for research and not for care.
"""

import argparse
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import zoo_core
from zoo_data import collect

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "no pessimism": ("vi-lcb", {"penalty": 0}),
    "vi-lcb": ("vi-lcb", {}),
    "spibb": ("spibb", {}),
}
QUIET: dict[str, Any] = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}


def true_and_estimated(method: str, mdp: Any, log: zoo_core.Dataset) -> tuple[float, float]:
    """The model scores the policy here, so no episode is held out for a verdict."""
    algorithm, settings = METHODS[method]
    with tempfile.TemporaryDirectory() as out:
        run = zoo_core.train(algorithm, mdp, dataset=log, holdout=0, out=out, **QUIET, **settings)
        critic = zoo_core.load_policy(run.path).critic
        assert critic is not None
        return run.result["value"], critic.v(log.transitions.observations[log.starts]).mean()


def main() -> None:
    """Print both values for each size of log, and draw them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two small logs")
    sizes = [2000, 10_000] if parser.parse_args().quick else [2000, 6000, 20_000, 60_000, 200_000]
    mdp: Any = zoo_core.load_mdp("icu-sepsis")
    results: dict[str, list[tuple[float, float]]] = {method: [] for method in METHODS}
    for size in sizes:
        log = collect(mdp, episodes=size, policy="clinicians")
        for method, values in results.items():
            values.append(true_and_estimated(method, mdp, log))
            print(f"{size:7} {method:12} true {values[-1][0]:.3f} estimated {values[-1][1]:.3f}")

    marks = {
        "optimum": mdp.optimal_value(1.0),
        "clinicians": mdp.value(mdp.policies()["clinicians"], 1.0),
    }
    figure, axes = plt.subplots(1, 3, figsize=(9.5, 3.3), sharey=True, layout="constrained")
    for panel, (method, values) in zip(axes, results.items(), strict=True):
        true, estimated = np.transpose(values)
        for value in marks.values():
            panel.axhline(value, color="0.7", linewidth=1)
        panel.semilogx(sizes, estimated, "o--", color="tab:orange", label="estimated")
        panel.semilogx(sizes, true, "o-", color="tab:blue", label="true")
        panel.set(title=method, xlabel="episodes in the log")
    axes[-1].secondary_yaxis("right").set_yticks(list(marks.values()), list(marks))
    # The lower bounds from small logs lie far below this range, and are printed.
    axes[0].set(ylabel="probability of survival", ylim=(0.7, 1.01))
    axes[0].legend(frameon=False, loc="lower right")
    figure.savefig("pessimism.png", dpi=80)


if __name__ == "__main__":
    main()
