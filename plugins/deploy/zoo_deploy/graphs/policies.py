"""From a function's outputs to a learner's actions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core.policies import LOG_STD_RANGE
from zoo_core.spaces import Decoder
from zoo_deploy.graphs.builder import Tensor, beside
from zoo_deploy.graphs.functions import outputs
from zoo_deploy.graphs.kinds import translation
from zoo_deploy.graphs.rows import one_hot


@dataclass(frozen=True)
class Decision:
    """A column for each part of the action; and the probabilities, if it was drawn from them."""

    actions: Tensor
    probabilities: Tensor | None = None


def decide(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    """What a policy does in each row."""
    return translation(policy, POLICIES)(policy, rows, masks)


def _scores(function: Any, rows: Tensor, masks: Tensor | None) -> Tensor:
    scores = outputs(function, rows).astype(np.float64)
    return scores if masks is None else masks.where(scores, -np.inf)


def _best(scores: Tensor, decoder: Decoder) -> Decision:
    return Decision(beside([scores.columns(block).argmax() for block in decoder.blocks]))


def _draw(weights: Tensor, decoder: Decoder) -> Decision:
    """In proportion to the weights of each choice. A zero is never drawn."""
    actions, probabilities = [], []
    for block in map(weights.columns, decoder.blocks):
        total = block.sum()
        threshold = total.apply("RandomUniformLike", high=1 - 1e-7) * total
        actions.append((block.cumsum() > threshold).astype(np.float32).argmax())
        probabilities.append(block / total)
    return Decision(beside(actions), beside(probabilities))


def _allowed(decoder: Decoder, rows: Tensor, masks: Tensor | None) -> Tensor:
    return rows.repeat(np.ones(decoder.n_actions)) if masks is None else masks.astype(np.float64)


def _greedy(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    return _best(_scores(policy.scores, rows, masks), policy.spaces.actions)


def _softmax(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    return _from_logits(policy, _scores(policy.logits, rows, masks), policy.spaces.actions)


def _from_logits(policy: Any, logits: Tensor, decoder: Decoder) -> Decision:
    if not policy.stochastic:
        return _best(logits, decoder)
    return _draw(beside([logits.columns(at).apply("Softmax") for at in decoder.blocks]), decoder)


def _proportional(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    allowed = _allowed(policy.spaces.actions, rows, masks)
    weights = outputs(policy.weights, rows).astype(np.float64) * allowed
    return _draw((weights.sum() > 0).where(weights, allowed), policy.spaces.actions)


def _uniform(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    decoder = policy.spaces.actions
    if not (width := len(decoder.amount_columns)):
        return _draw(_allowed(decoder, rows, masks), decoder)
    amounts = rows.repeat(np.zeros(width)).apply("RandomUniformLike", low=-1.0)
    if decoder.continuous:
        return Decision(amounts)
    return _joined(_draw(_allowed(decoder, rows, masks), decoder), amounts, decoder)


def _squashed(policy: Any, actions: Tensor) -> Decision:
    return Decision((actions.apply("Tanh") if policy.squash else actions).astype(np.float32))


def _gaussian(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    return _squashed(policy, _amounts(policy, outputs(policy.function, rows)))


def _amounts(policy: Any, moments: Tensor) -> Tensor:
    """From outputs that have any logits first."""
    first, width = policy.spaces.actions.n_actions, len(policy.spaces.actions.amount_columns)
    actions = moments.columns(slice(first, first + width))
    if policy.stochastic:
        if policy.log_std is None:
            log_std = moments.columns(first + width + np.arange(width)).clip(*LOG_STD_RANGE)
        else:
            log_std = moments.graph.constant(policy.log_std, actions.dtype)
        actions += actions.apply("RandomNormalLike") * log_std.apply("Exp")
    return actions


def _mixed(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    decoder, both = policy.spaces.actions, outputs(policy.function, rows)
    logits = both.columns(slice(0, decoder.n_actions)).astype(np.float64)
    logits = logits if masks is None else masks.where(logits, -np.inf)
    return _joined(_from_logits(policy, logits, decoder), _amounts(policy, both), decoder)


def _joined(choices: Decision, amounts: Tensor, decoder: Decoder) -> Decision:
    order = np.argsort([*decoder.choice_columns, *decoder.amount_columns])
    return Decision(beside([choices.actions, amounts]).columns(order), choices.probabilities)


def _probabilities(decision: Decision, decoder: Decoder) -> Tensor:
    return decision.probabilities or beside(
        [one_hot(decision.actions.columns([at]), size) for at, size in enumerate(decoder.sizes)]
    )


def _mixture(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    """Every component decides, and a random draw says which one is followed."""
    decoder, draw = policy.spaces.actions, rows.repeat([0.0]).apply("RandomUniformLike")
    decisions = [decide(component, rows, masks) for component in policy.components]
    actions = decisions[0].actions.astype(decoder.dtype)
    for edge, decision in zip(policy.weights.cumsum(), decisions[1:], strict=False):
        actions = (draw > edge).where(decision.actions.astype(decoder.dtype), actions)
    if decoder.continuous:
        return Decision(actions)
    shares = (
        _probabilities(d, decoder) * w for d, w in zip(decisions, policy.weights, strict=True)
    )
    return Decision(actions, functools.reduce(Tensor.__add__, shares))


def _limited(policy: Any, rows: Tensor, masks: Tensor | None) -> Decision:
    decoder, first = policy.spaces.actions, decide(policy.policy, rows, masks)
    if not policy.caps:
        return first
    allowed, free = _allowed(decoder, rows, masks), np.ones(decoder.n_actions)
    values = allowed * 0 if policy.values is None else outputs(policy.values, rows)
    values, capped = values.astype(np.float64), [cap.action for cap in policy.caps]
    usable = allowed * ~np.isin(np.arange(decoder.n_actions), capped) > 0
    best = usable.where(values, -np.inf).largest()
    chosen = _probabilities(first, decoder)
    for cap in policy.caps:
        free[cap.action] = 0
        fewer = allowed * free
        instead = decide(policy.policy, rows, (fewer.sum() > 0).where(fewer, allowed) > 0)
        gains = values.columns([cap.action]) - best
        kept = (gains > cap.low).astype(np.float64) * cap.lottery
        kept = kept.apply("Max", (gains > cap.high).astype(np.float64))
        wanted = chosen.columns([cap.action])
        moved = _probabilities(instead, decoder) - np.eye(decoder.n_actions)[cap.action]
        chosen += moved * (wanted - wanted * kept)
    certain = first.probabilities is None and not any(cap.lottery for cap in policy.caps)
    return _best(chosen, decoder) if certain else _draw(chosen, decoder)


POLICIES: dict[str, Callable[[Any, Tensor, Tensor | None], Decision]] = {
    "greedy": _greedy,
    "softmax": _softmax,
    "probabilities": _proportional,
    "uniform": _uniform,
    "mixture": _mixture,
    "limited": _limited,
    "gaussian": _gaussian,
    "softmax-gaussian": _mixed,
    "deterministic": lambda policy, rows, _: _squashed(policy, outputs(policy.function, rows)),
}
