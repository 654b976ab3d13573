"""A user's plain function from an observation to an action, as a policy."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gymnasium.spaces import Discrete

from zoo_core.arrays import Array, Rng
from zoo_core.errors import InputError, cause_of
from zoo_core.policies import certain
from zoo_core.policy import Policy
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.code import load_code, names_code

CHUNK_NUMBERS = 2**18
ASKED_TWICE = 32
MASK_NAMES = ("mask", "action_mask", "allowed")
SLACK = 0.1
"""How far a real action may exceed a bound, in half ranges: a log's bounds are its own extremes."""


def is_function(given: object) -> bool:
    """Whether what a user has `given` is a function or `path.py:name`, and no run or policy."""
    if not isinstance(given, str | os.PathLike):
        return callable(given) and not isinstance(given, Policy)
    path = Path(given).expanduser()
    if path.suffix == ".py" and not path.is_dir():
        raise InputError(f"Name the function too, as in {path}:decide.")
    return isinstance(given, str) and names_code(given) and not path.exists()


class FunctionPolicy(Policy):
    """Calls `function(observation)`, or `function(observation, mask)`, in the terms of `spaces`.

    `function` may be `path.py:name`, if the user gave that name. The policy cannot be saved.
    """

    kind = "function"

    def __init__(self, spaces: Spaces, function: Any) -> None:
        self.spaces, self.function = spaces, load_code(function)
        own_name = getattr(function, "__name__", type(function).__name__)
        self.name: str = function if isinstance(function, str) else own_name
        self._takes_mask = _takes_mask(self.function)

    def fields(self) -> NoReturn:
        """A policy file never holds code."""
        raise InputError(f"{self.name} is your own function, and a policy file holds no code.")

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """Its answers, each checked against the actions and the mask."""
        decoder, size = self.spaces.actions, 1 + CHUNK_NUMBERS // self.spaces.observations.width
        actions = np.empty((len(observations), *decoder.shape), decoder.dtype)
        for at in (slice(start, start + size) for start in range(0, len(actions), size)):
            actions[at] = self._act(observations[at], None if masks is None else masks[at])
        return decoder.clip(actions)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """One for its answer. That would be wrong for a function that draws, so some are redone."""
        if self.spaces.actions.continuous:
            return super().probabilities(observations, masks)
        actions = self.act(observations, masks)
        some = slice(None, None, 1 + len(actions) // ASKED_TWICE)
        again = self.act(observations[some], None if masks is None else masks[some])
        for at in np.argwhere(again != actions[some])[:1, 0]:
            complaint = "it gave two different actions. It must depend on the observation alone"
            self._refuse(observations[some][at], complaint)
        return certain(actions, self.spaces.actions)

    def _act(self, rows: Array, masks: Array | None) -> Array:
        decoder, answers = self.spaces.actions, []
        given = [self._observations(rows)]
        given += [self._allowed(len(rows), masks)] if self._takes_mask else []
        for arguments in zip(*given, strict=True):
            try:
                answers.append(self.function(*arguments))
            except Exception as error:
                self._refuse(rows[len(answers)], cause_of(error), error)
        try:
            actions = decoder.encode(answers)
        except (InputError, TypeError, ValueError):
            actions = np.concatenate(list(map(self._encode, rows, answers)))
        for at in np.argwhere(abs(actions - decoder.clip(actions)) > SLACK)[:1, 0]:
            why = f"and actions range from {decoder.encoder.low} to {decoder.encoder.high}. Clip it"
            self._refuse(rows[at], f"it gave {_short(answers[at])}, {why}")
        if masks is not None:
            why = "which the mask forbids"
            why += "" if self._takes_mask else ". A second parameter would get the mask"
            for at in np.argwhere(~np.take_along_axis(masks, decoder.slots(actions), 1))[:1, 0]:
                self._refuse(rows[at], f"it gave {_short(answers[at])}, {why}")
        return actions

    def _encode(self, row: Array, answer: object) -> Array:
        decoder = self.spaces.actions
        try:
            return decoder.encode([answer])
        except (InputError, TypeError, ValueError):
            self._refuse(row, f"it gave {_short(answer)}, and the actions are {decoder}")

    def _observations(self, rows: Array) -> Iterator[Any]:
        return _unstacked(self.spaces.observations.decode_batch(rows))

    def _allowed(self, count: int, masks: Array | None) -> Iterator[Any]:
        """`mask[action]` says whether it is allowed: an array if they count from 0, else a dict."""
        decoder = self.spaces.actions
        masks = np.ones((count, decoder.n_actions), bool) if masks is None else masks.copy()
        if decoder.sort != "discrete" or decoder.space == Discrete(decoder.n_actions):
            return iter(masks)
        labels = decoder.decode(np.arange(decoder.n_actions))
        return (dict(zip(labels, mask, strict=True)) for mask in masks.tolist())

    def _refuse(self, row: Array, complaint: str, cause: Exception | None = None) -> NoReturn:
        observation = _short(next(self._observations(row[None])))
        message = f"{self.name} failed: {complaint.rstrip('.')}. The observation was {observation}."
        raise InputError(message) from cause


def _takes_mask(function: Callable[..., Any]) -> bool:
    """A second parameter with a default, such as a threshold, gets it only if it is named so."""
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (second.default is second.empty or second.name in MASK_NAMES)


def _unstacked(batch: Any) -> Iterator[Any]:
    """The observations of a decoded batch, with Python's own numbers where they are single."""
    if isinstance(batch, dict):
        items = zip(*map(_unstacked, batch.values()), strict=True)
        return (dict(zip(batch, values, strict=True)) for values in items)
    if isinstance(batch, tuple):
        return zip(*map(_unstacked, batch), strict=True)
    leaves: list[Any] = batch.tolist() if batch.ndim == 1 else list(batch)
    return iter(leaves)


def _short(value: object) -> str:
    if isinstance(value, dict):  # `reprlib` would sort the columns.
        items = [f"{key!r}: {_short(item)}" for key, item in value.items()]
        return "{" + ", ".join(items[:50] + ["..."] * (len(items) > 50)) + "}"
    short = reprlib.Repr()
    short.maxother = short.maxstring = 200
    return short.repr(value)
