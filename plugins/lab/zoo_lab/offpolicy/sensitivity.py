"""How strong an unlogged cause would have to be to overturn a verdict."""

import numpy as np

from zoo_core.arrays import Array

FACTORS = np.geomspace(1, 100, 461)


def overturning_factor(weights: Array, residuals: Array, margin: float) -> float:
    """The least Γ at which a cause could take `margin` off an estimate; at most 100.

    Such a cause multiplies or divides the odds of the logged action by up to Γ (Tan 2006). At worst
    it moves the estimate by (Γ - 1/Γ) times the residuals' pinball loss at the quantile 1 / (Γ + 1)
    (Dorn and Guo 2023). `weights` are the steps' shares in the estimate, times 1 - μ(a|s).
    """
    order = np.argsort(residuals)
    residuals, weights = residuals[order], weights[order]
    below, moments = np.cumsum(weights), np.cumsum(weights * residuals)
    levels = 1 / (FACTORS + 1)
    at = np.searchsorted(below, levels * below[-1]).clip(max=len(below) - 1)
    under = residuals[at] * below[at] - moments[at]
    over = moments[-1] - residuals[at] * below[-1] + under
    shifts = (FACTORS - 1 / FACTORS) * ((1 - levels) * under + levels * over)
    return float(FACTORS[np.argmax(np.append(shifts[:-1], np.inf) >= margin)])
