"""The value and the slopes of `Surrogate`, for each head."""

import math

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.kernels import helper, kernel


@helper
def _clipped_gain(log_ratio: float, advantage: float, clip: float) -> tuple[float, float]:
    """min(ρ A, clip(ρ) A), and its slope in log ρ."""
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
    slopes: Array,
) -> float:
    """`edges` divide the logits among the choices."""
    count, width = logits.shape
    new, chances, entropies = np.empty(width), np.empty(width), np.empty(width)
    total = 0.0
    for row in range(count):
        log_ratio = 0.0
        for choice in range(len(edges) - 1):
            block, top, mass, entropy = range(edges[choice], edges[choice + 1]), -math.inf, 0.0, 0.0
            for at in block:
                new[at] = logits[row, at] if old[row, at] > forbidden / 2 else forbidden
                top = new[at] if new[at] > top else top
            for at in block:
                chances[at] = math.exp(new[at] - top)
                mass += chances[at]
            top += math.log(mass)
            for at in block:
                new[at] -= top
                chances[at] /= mass
                entropy -= chances[at] * new[at]
                log_ratio += taken[row, at] * (new[at] - old[row, at])
            for at in block:
                entropies[at] = entropy
            total += entropy_bonus * entropy
        gain, push = _clipped_gain(log_ratio, advantages[row], clip)
        total += gain
        for at in range(width):
            slope = push * (taken[row, at] - chances[at])
            slope -= entropy_bonus * chances[at] * (new[at] + entropies[at])
            if kl_penalty:
                old_chance = math.exp(old[row, at])
                total -= kl_penalty * old_chance * (old[row, at] - new[at])
                slope -= kl_penalty * (chances[at] - old_chance)
            # Subnormal slopes would slow every product that they enter.
            slopes[row, at] = 0.0 if abs(slope) < 1e-20 else -slope / count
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
    slopes: Array,
) -> float:
    """The log deviations are the same in every row, so they are read from the first."""
    count, width = taken.shape
    sharpness, old_sharpness = np.empty(width), np.empty(width)
    widening = entropy = total = 0.0
    for at in range(width):
        sharpness[at] = math.exp(-np.float64(new[0, width + at]))
        old_sharpness[at] = math.exp(-np.float64(old[0, width + at]))
        widening += new[0, width + at] - old[0, width + at]
        entropy += new[0, width + at] + (math.log(2 * math.pi) + 1) / 2
    for row in range(count):
        log_ratio = -widening
        for at in range(width):
            distance = (taken[row, at] - new[row, at]) * sharpness[at]
            old_distance = (taken[row, at] - old[row, at]) * old_sharpness[at]
            log_ratio += (old_distance * old_distance - distance * distance) / 2
        gain, push = _clipped_gain(log_ratio, advantages[row], clip)
        total += gain + entropy_bonus * entropy - kl_penalty * widening
        for at in range(width):
            distance = (taken[row, at] - new[row, at]) * sharpness[at]
            shift = (new[row, at] - old[row, at]) * sharpness[at]
            narrowing = sharpness[at] / old_sharpness[at]
            excess = narrowing * narrowing + shift * shift - 1
            total -= kl_penalty * excess / 2
            slopes[row, at] = -(push * distance - kl_penalty * shift) * sharpness[at] / count
            of_log_std = push * (distance * distance - 1) + kl_penalty * excess + entropy_bonus
            slopes[row, width + at] = -of_log_std / count
    return float(-total / count)
