"""Real randomised trials from the package `causaldata`, and a baseline that uses nothing of zoo."""

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import StratifiedKFold


@dataclass(frozen=True)
class Trial:
    """Two arms, coded 0 and 1."""

    file: str
    action: str
    reward: str
    observed: tuple[str, ...]

    def table(self) -> pd.DataFrame:
        """The people whose arm and outcome are known."""
        package = importlib.util.find_spec("causaldata")  # Importing it would need statsmodels.
        assert package is not None, "install causaldata"
        table = pd.read_stata(Path(str(package.origin)).parent / self.file)
        table = table[[*self.observed, self.action, self.reward]]
        known = table.dropna(subset=[self.action, self.reward]).reset_index(drop=True)
        return known.astype(float).astype({self.action: int})


TRIALS = {
    "job training": Trial(
        "nsw_mixtape/nsw_mixtape.dta",
        "treat",
        "re78",
        ("age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"),
    ),
    "HIV results": Trial("thornton_hiv/thornton_hiv.dta", "any", "got", ("distvct", "age")),
}


@functools.cache
def doubly_robust(name: str, seed: int) -> dict[str, float]:
    """The gain of treating everyone, by augmented inverse probability weighting in five folds."""
    trial = TRIALS[name]
    table = trial.table()
    inputs = table[list(trial.observed)].to_numpy()
    treated, outcomes = table[trial.action].to_numpy() == 1, table[trial.reward].to_numpy()
    predicted = np.empty(len(table))
    for learn, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(inputs, treated):
        rows = learn[treated[learn]]
        forest = RandomForestRegressor(100, min_samples_leaf=20, random_state=seed)
        predicted[test] = forest.fit(inputs[rows], outcomes[rows]).predict(inputs[test])
    gains = predicted + treated * (outcomes - predicted) / treated.mean() - outcomes
    margin = norm.ppf(0.95) * gains.std() / np.sqrt(len(gains))
    return {"gain": gains.mean(), "margin": margin, "called better": gains.mean() > margin}
