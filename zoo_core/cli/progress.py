"""A progress bar, for runs that a person is watching."""

import sys
from collections.abc import Mapping

from zoo_core.runs.loop import Training
from zoo_core.runs.summary import number

SHOWN = {"train_return": "exploring", "eval_return": "return", "eval_value": "value"}
FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class ProgressBar:
    """A run listener that draws on standard error, if that is a terminal."""

    def zoo_run_started(self, training: Training) -> None:
        """Open the bar."""
        from tqdm import tqdm

        self.latest: dict[str, str] = {}
        self.bar = tqdm(
            desc=training.plan.algorithm.name,
            total=1.0,
            initial=training.source.progress,
            bar_format=FORMAT,
            leave=False,
            disable=not sys.stderr.isatty(),
        )

    def zoo_run_progress(self, training: Training, metrics: Mapping[str, float]) -> None:
        """Advance it."""
        if not self.bar.disable:
            count = "steps" if metrics["steps"] and not training.plan.split else "iteration"
            self.latest[count] = f"{metrics[count]:,}"
            self.latest |= {SHOWN[key]: number(metrics[key]) for key in SHOWN if key in metrics}
            self.bar.set_postfix(self.latest, refresh=False)
            self.bar.update(training.source.progress - self.bar.n)

    def zoo_run_finished(self, training: Training) -> None:
        """Clear it."""
        if hasattr(self, "bar"):  # Ctrl-C may come before the start.
            self.bar.close()
