"""The value and the gradient of `Surrogate`, for each head."""

import math

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.kernels import helper, kernel


@helper
def _clipped_gain(log_ratio: float, advantage: float, clip: float) -> tuple[float, float]:
    """min(ρ A, clip(ρ) A), and its derivative in log ρ."""
    ratio = math.exp(log_ratio)
    if advantage > 0 and ratio > 1 + clip:
        return (1 + clip) * advantage, 0.0
    if advantage < 0 and ratio < 1 - clip:
        return (1 - clip) * advantage, 0.0
    return ratio * advantage, ratio * advantage


@kernel
def categorical(
    logits: Array,
    old: Array,
    taken: Array,
    advantages: Array,
    clip: float,
    kl_penalty: float,
    entropy_bonus: float,
    edges: Array,
    forbidden: float,
    out: Array,
) -> float:
    """Writes the gradient to `out`. `edges` divide the logits among the choices."""
    count, width = logits.shape
    new, probabilities, entropies = np.empty(width), np.empty(width), np.empty(width)
    total = 0.0
    for row in range(count):
        log_ratio = 0.0
        for choice in range(len(edges) - 1):
            block, top, mass, entropy = range(edges[choice], edges[choice + 1]), -math.inf, 0.0, 0.0
            for at in block:
                new[at] = logits[row, at] if old[row, at] > forbidden / 2 else forbidden
                top = new[at] if new[at] > top else top
            for at in block:
                probabilities[at] = math.exp(new[at] - top)
                mass += probabilities[at]
            top += math.log(mass)
            for at in block:
                new[at] -= top
                probabilities[at] /= mass
                entropy -= probabilities[at] * new[at]
                log_ratio += taken[row, at] * (new[at] - old[row, at])
            for at in block:
                entropies[at] = entropy
            total += entropy_bonus * entropy
        gain, weight = _clipped_gain(log_ratio, advantages[row], clip)
        total += gain
        for at in range(width):
            gradient = weight * (taken[row, at] - probabilities[at])
            gradient -= entropy_bonus * probabilities[at] * (new[at] + entropies[at])
            if kl_penalty:
                old_probability = math.exp(old[row, at])
                total -= kl_penalty * old_probability * (old[row, at] - new[at])
                gradient -= kl_penalty * (probabilities[at] - old_probability)
            # Subnormal gradients would slow every product that they enter.
            out[row, at] = 0.0 if abs(gradient) < 1e-20 else -gradient / count
    return float(-total / count)


@kernel
def gaussian(
    new: Array,
    old: Array,
    taken: Array,
    advantages: Array,
    clip: float,
    kl_penalty: float,
    entropy_bonus: float,
    out: Array,
) -> float:
    """The log deviations are the same in every row, so they are read from the first."""
    count, width = taken.shape
    inverse_std, old_inverse_std = np.empty(width), np.empty(width)
    log_std_change = entropy = total = 0.0
    for at in range(width):
        inverse_std[at] = math.exp(-np.float64(new[0, width + at]))
        old_inverse_std[at] = math.exp(-np.float64(old[0, width + at]))
        log_std_change += new[0, width + at] - old[0, width + at]
        entropy += new[0, width + at] + (math.log(2 * math.pi) + 1) / 2
    for row in range(count):
        log_ratio = -log_std_change
        for at in range(width):
            distance = (taken[row, at] - new[row, at]) * inverse_std[at]
            old_distance = (taken[row, at] - old[row, at]) * old_inverse_std[at]
            log_ratio += (old_distance * old_distance - distance * distance) / 2
        gain, weight = _clipped_gain(log_ratio, advantages[row], clip)
        total += gain + entropy_bonus * entropy - kl_penalty * log_std_change
        for at in range(width):
            distance = (taken[row, at] - new[row, at]) * inverse_std[at]
            shift = (new[row, at] - old[row, at]) * inverse_std[at]
            std_ratio = inverse_std[at] / old_inverse_std[at]
            excess = std_ratio * std_ratio + shift * shift - 1
            total -= kl_penalty * excess / 2
            out[row, at] = -(weight * distance - kl_penalty * shift) * inverse_std[at] / count
            of_log_std = weight * (distance * distance - 1) + kl_penalty * excess + entropy_bonus
            out[row, width + at] = -of_log_std / count
    return float(-total / count)
