"""A policy's recommendation for each row of a table."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import InputError, Policy, load_policy
from zoo_core.arrays import Array, Rng
from zoo_core.columns import Columns
from zoo_core.loading import RunLike
from zoo_core.settings import validate
from zoo_core.spaces import Encoder
from zoo_core.summary import number
from zoo_data import encoding
from zoo_data.coverage import Coverage
from zoo_data.describing import action_labels, column_names
from zoo_data.roles import Header, has_role, known_order, numbered
from zoo_data.sources import open_table
from zoo_data.table import Table
from zoo_data.writing import action_columns

CHUNK_ROWS = 4096


def predict(
    run: RunLike | Policy,
    rows: object,
    columns: Columns | Mapping[str, Any] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """The columns of `rows` as text, then the action, its probabilities, values and support.

    `rows` is a file, a DataFrame or a dict of arrays. `seed` is for a policy that draws.
    """
    policy = run if isinstance(run, Policy) else load_policy(run)
    options = (
        columns if isinstance(columns, Columns) else validate(Columns, columns or {}, "column")
    )
    if isinstance(rows, str | os.PathLike):
        rows = Path(rows).expanduser()
        if not rows.is_file():
            raise InputError(f"There is no file at {rows}.")
    table = open_table(rows, options)
    names, observations, masks = _read(table, policy, options)
    rng, pieces = np.random.default_rng(seed), []
    for start in range(0, len(observations), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        allowed = None if masks is None else masks[chunk]
        pieces.append(_answer(policy, names, observations[chunk], allowed, rng))
    answers = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    given = {}
    for name, cells in table.texts().items():
        while name in answers or name in given:
            name = f"input_{name}"
        given[name] = cells
    return given | answers


def _read(table: Table, policy: Policy, options: Columns) -> tuple[list[str], Array, Array | None]:
    encoder, header = policy.spaces.observations, Header(table.title, table.header)
    learned = policy.origin.get("dataset", {}).get("columns", {})
    names = _columns(
        header, "obs", options.obs, learned.get("obs") or encoding.field_names(encoder)
    )
    if not names:
        raise InputError(f"Name the columns of the observation with --obs. {header.listing}")
    flags = _mask_columns(header, policy, options.mask, learned.get("mask", []))
    wanted = encoding.readings(encoder.leaves, names)
    wanted.update((name, "number") for name in flags)
    fetched = table.fetch(wanted)
    for column in fetched.values():
        encoding.require(table, column)
    observations = encoding.encode_observations(table, [fetched[name] for name in names], encoder)
    observations = np.ascontiguousarray(observations)
    if not flags:
        return column_names(encoder, names), observations, policy.allowed(observations)
    masks = np.column_stack([fetched[name].values != 0 for name in flags])
    if masks.shape[1] != policy.spaces.actions.n_actions:
        raise InputError(f"--mask needs a column for each of {policy.spaces.actions}.")
    for position in np.flatnonzero(~masks.any(axis=1))[:1]:
        raise InputError(f"{table.place(position)}: the mask allows no action.")
    return column_names(encoder, names), observations, masks


def _columns(header: Header, role: str, given: Sequence[str], learned: Sequence[str]) -> list[str]:
    """Those that the user names, else those of the training data, else conventional ones."""
    nameless = all(map(has_role, learned)) or numbered(learned)
    absent = not given and not any(map(header.find, learned))
    if absent and nameless and (usual := header.conventional(role)):
        return list(usual)
    why = f"--{role}" if given else "the policy was trained on it"
    names = [header.named(name, why) for name in given or learned]
    return [names[at] for at in known_order(names, learned)]


def _mask_columns(
    header: Header, policy: Policy, given: Sequence[str], learned: Sequence[str]
) -> list[str]:
    """None will do if the policy has no masks, or knows the one that each state has."""
    if policy.known_masks is None and not given:
        return []
    found = _columns(header, "mask", given, learned if any(map(header.find, learned)) else [])
    if not found and policy.known_masks is not None and policy.known_masks.table is None:
        raise InputError(
            f"The policy learned with action masks, and {header.title} has none. "
            f"Name a column for each action with --mask. {header.listing}"
        )
    return found


def _answer(
    policy: Policy, names: list[str], rows: Array, masks: Array | None, rng: Rng
) -> dict[str, Array]:
    decoder = policy.spaces.actions
    actions = policy.act(rows, masks, rng)
    answer = action_columns(policy.spaces, actions)
    if not decoder.continuous:
        answer |= _by_action("probability", policy, policy.probabilities(rows, masks))
    if policy.critic is not None:
        answer["value"] = policy.critic.v(rows, masks)
        if (values := policy.critic.action_values(rows)) is not None:
            answer |= _by_action("value", policy, values)
    if "coverage" in policy.origin:
        coverage, encoder = Coverage(**policy.origin["coverage"]), policy.spaces.observations
        regions = coverage.regions(encoder, rows)
        answer["support"] = coverage.support(decoder, regions, actions)
        answer["unfamiliar"] = regions < 0
        answer["reason"] = _reasons(coverage, encoder, names, rows, regions < 0)
    return answer


def _by_action(stem: str, policy: Policy, matrix: Array) -> dict[str, Array]:
    labels = action_labels(policy.spaces.actions)
    return {f"{stem}_{label}": column for label, column in zip(labels, matrix.T, strict=True)}


def _reasons(
    coverage: Coverage, encoder: Encoder, names: list[str], rows: Array, unfamiliar: Array
) -> Array:
    reasons = np.where(unfamiliar, "no similar row was in the training data", "").astype(object)
    outside = coverage.outside(encoder, rows)
    for at in np.flatnonzero(outside.any(axis=0))[::-1]:
        span = f"{number(coverage.low[at])} to {number(coverage.high[at])}"
        reasons[outside[:, at]] = f"{names[at]} is outside the training data's {span}"
    return reasons
