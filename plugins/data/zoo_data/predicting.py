"""A policy's recommendation for each row of a table."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import InputError, Policy, load_policy
from zoo_core.arrays import Array, Rng
from zoo_core.columns import Columns
from zoo_core.experience import Coverage
from zoo_core.memory import require_no_memory
from zoo_core.runs import RunLike, number
from zoo_core.settings import validate
from zoo_core.spaces import Encoder
from zoo_data import encoding
from zoo_data.describing import column_names
from zoo_data.formats import format_of
from zoo_data.masks import action_labels, allowed, in_action_order
from zoo_data.resolving import declared_names, find_all, known_order
from zoo_data.reusing import remembering
from zoo_data.roles import Header, has_role, key, numbered
from zoo_data.sources import open_table
from zoo_data.table import Table
from zoo_data.text_rows import Cells
from zoo_data.writing import action_columns

CHUNK_ROWS = 4096
NEVER_MISSING = "is missing, which it rarely or never was in the training data"


def predict(
    run: RunLike | Policy,
    rows: object,
    columns: Columns | Mapping[str, Any] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """The columns of `rows` as text, then the action, its probabilities, values and support.

    `rows` is a file, a DataFrame or a dict of arrays. `seed` is for a policy that draws.
    """
    found = predictions(run, rows, columns, seed)
    return {
        name: cells if isinstance(cells, np.ndarray) else cells.to_numpy()
        for name, cells in found.items()
    }


def predictions(
    run: RunLike | Policy, rows: object, columns: Columns | Mapping[str, Any] | None, seed: int
) -> dict[str, Cells]:
    """What `predict` gives, with the columns of `rows` left in Arrow, to be written again."""
    policy = run if isinstance(run, Policy) else load_policy(run)
    require_no_memory(policy, "predict")
    options = validate(Columns, dict(columns or {}), "column")
    if isinstance(rows, str | os.PathLike):
        rows = Path(rows).expanduser()
        if not (rows.exists() or format_of(rows)):
            raise InputError(f"There is no file at {rows}.")
    with open_table(rows, options) as table:
        names, observations, masks, replaced = _read(table, policy, options)
        texts = table.texts()
    policy, rng, pieces = remembering(policy), np.random.default_rng(seed), []
    coverage = Coverage(**policy.origin["coverage"]) if "coverage" in policy.origin else None
    outline = (coverage, _tried(coverage)) if coverage else None
    for start in range(0, len(observations), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        mask = None if masks is None else masks[chunk]
        pieces.append(_answer(policy, names, observations[chunk], mask, rng, outline))
    answers = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    if "unfamiliar" in answers:
        _mark(answers, replaced)
    given = {}
    for name, cells in texts.items():
        while name in answers or name in given:
            name = f"input_{name}"
        given[name] = cells
    return given | answers


def _read(
    table: Table, policy: Policy, options: Columns
) -> tuple[list[str], Array, Array | None, list[encoding.Replaced]]:
    encoder, decoder = policy.spaces.observations, policy.spaces.actions
    header = Header(table.title, table.header, table.unnamed)
    notes = policy.origin.get("dataset", {})
    names = _observed(header, encoder, options.obs, notes)
    flags = _mask_columns(header, policy, options.mask, notes.get("columns", {}).get("mask", []))
    for remark in header.remarks:
        logging.getLogger("zoo").warning(f"{table.title}: {remark}")
    table.observe(names)
    wanted = encoding.readings(encoder.leaves, names, table)
    wanted.update((name, "flag") for name in flags if name not in wanted)
    fetched = table.fetch(wanted)
    columns = [encoding.drop_unknown_gaps(encoder.leaves, fetched[name]) for name in names]
    for column in columns:
        encoding.require_finite(table, column)
    observations, replaced = encoding.encode_observations(table, columns, encoder)
    observations = np.ascontiguousarray(observations)
    if not flags:
        return column_names(encoder, names), observations, policy.allowed(observations), replaced
    masks = allowed(table, [fetched[name] for name in flags], decoder)
    for block in decoder.blocks:
        for position in np.flatnonzero(~masks[:, block].any(axis=1))[:1]:
            raise InputError(f"{table.place(position)}: the mask allows no action.")
    return column_names(encoder, names), observations, masks, replaced


def _observed(
    header: Header, encoder: Encoder, given: Sequence[str], notes: Mapping[str, Any]
) -> list[str]:
    """Those that the user names, else those of the training data, else conventional ones."""
    learned = notes.get("columns", {}).get("obs", [])
    keys = declared_names(encoder, header)
    known = learned or keys
    nameless = not learned or all(map(has_role, learned)) or numbered(learned)
    if given:
        names = header.several(given, "--obs")
    elif not any(map(header.find, learned)) and (keyed := find_all(header, keys)):
        return keyed
    elif not any(map(header.find, learned)) and nameless:
        names = list(header.conventional("obs"))
    else:
        names = [header.named(name, "the policy was trained on it") for name in learned]
        # A header may change its case, unless the training data had that spelling too.
        others = {*notes.get("unused", []), *learned}
        others.update(each for each in notes["columns"].values() if isinstance(each, str))
        for name, found in zip(learned, names, strict=True):
            if found != name and found in others:
                raise InputError(f"{header.title} has {found!r}, and the policy needs {name!r}.")
        return names
    if not names:
        needs = f"The policy needs {', '.join(known[:8])}. " if known else ""
        raise InputError(f"{needs}Name the columns of the observation with --obs. {header.listing}")
    listed = bool(given) and not any(map(header.is_pattern, given))
    return [names[at] for at in known_order(header, names, known, listed)]


def _mask_columns(
    header: Header, policy: Policy, given: Sequence[str], learned: Sequence[str]
) -> list[str]:
    """None will do if the policy has no masks, or knows the one that each state has."""
    if policy.known_masks is None and not given:
        return []
    listed = given or (learned if any(map(header.find, learned)) else [])
    why = "--mask" if given else "the policy was trained on it"
    found = header.several(listed, why) if listed else header.conventional("mask")
    known = policy.known_masks
    if not found and known is not None and known.table is None and not known.observed:
        raise InputError(
            f"The policy learned with action masks, and {header.title} has none. "
            f"Name a column for each action with --mask. {header.listing}"
        )
    if sorted(map(key, found)) == sorted(map(key, learned)):
        listed = found = find_all(header, learned)
    return in_action_order(header, found, policy.spaces.actions, listed)


def _answer(
    policy: Policy,
    names: list[str],
    rows: Array,
    masks: Array | None,
    rng: Rng,
    outline: tuple[Coverage, Array] | None,
) -> dict[str, Array]:
    decoder = policy.spaces.actions
    actions = policy.act(rows, masks, rng)
    answer = action_columns(policy.spaces, actions)
    if not decoder.continuous:
        answer |= _by_action("probability", policy, policy.probabilities(rows, masks))
    known: Array = np.ones((len(rows), 1), bool) if masks is None else masks
    support = {}
    if outline:
        (coverage, tried), encoder = outline, policy.spaces.observations
        regions = coverage.regions(encoder, rows)
        # A pooled label is in no region, though the learner did see the pool.
        pooled = encoder.pooled(rows).any(axis=1, keepdims=True)
        known = known & (tried[regions] | pooled & tried.any(axis=0))
        support["support"] = coverage.support(decoder, regions, actions)
        support["unfamiliar"] = regions < 0
        support["reason"] = _reasons(coverage, encoder, names, rows, regions < 0)
    if policy.critic is not None:
        answer["value"] = np.where(known.any(axis=1), policy.critic.v(rows, masks), np.nan)
        if (values := policy.critic.action_values(rows)) is not None:
            answer |= _by_action("value", policy, np.where(known, values, np.nan))
    return answer | support


def _tried(coverage: Coverage) -> Array:
    """The actions that the log took in each region, and none in a last one for unfamiliar rows.

    A cluster is too small to count a rare action, so the nearest tenth of the clusters count too.
    """
    tried: Any = coverage.counts > 0
    if (centres := coverage.centres) is not None and len(centres):
        distances = np.linalg.norm(centres[:, None] - centres, axis=2)
        tried = tried[np.argsort(distances)[:, : 1 + len(centres) // 10]].any(axis=1)
    return np.pad(tried, ((0, 1), (0, 0)))


def _by_action(stem: str, policy: Policy, matrix: Array) -> dict[str, Array]:
    labels = action_labels(policy.spaces.actions)
    return {f"{stem}_{label}": column for label, column in zip(labels, matrix.T, strict=True)}


def _reasons(
    coverage: Coverage, encoder: Encoder, names: list[str], rows: Array, unfamiliar: Array
) -> Array:
    reasons = np.array(["", "no similar row was in the training data"], object).take(unfamiliar)
    for at in np.flatnonzero((pooled := encoder.pooled(rows)).any(axis=0))[::-1]:
        reasons[pooled[:, at]] = f"this {names[at]} was rare in the training data, or not in it"
    outside = coverage.outside(encoder, rows)
    for at in np.flatnonzero(outside.any(axis=0))[::-1]:
        span = f"{number(coverage.low[at])} to {number(coverage.high[at])}"
        reasons[outside[:, at]] = f"{names[at]} is outside the training data's {span}"
    for at, flag in encoder.flags.items():
        reasons[outside[:, flag] & encoder.missing(rows, at)] = f"{names[at]} {NEVER_MISSING}"
    return reasons


def _mark(answers: dict[str, Array], replaced: Sequence[encoding.Replaced]) -> None:
    """A row with a stand-in only looks familiar."""
    for column in reversed(replaced):
        rows = column.missing | column.unknown
        answers["unfamiliar"][rows], answers["support"][rows] = True, 0
        answers["reason"][column.unknown] = f"this {column.name} was not in the training data"
        answers["reason"][column.missing] = f"{column.name} {NEVER_MISSING}"
