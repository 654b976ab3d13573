"""How a log was read, what it holds, and where it holds too little."""

from typing import Any

import numpy as np

from zoo_core import Dataset
from zoo_core.arrays import Array
from zoo_core.experience import ENOUGH_SAMPLES, Coverage, action_slots, leaks
from zoo_core.runs import counted, number
from zoo_core.spaces import Decoder, Encoder, key_names, row_names
from zoo_data.encoding import volume
from zoo_data.masks import action_labels
from zoo_data.writing import observation_names

MOST_COLUMNS, MOST_ACTIONS, MOST_FINDINGS = 30, 30, 8
SAMPLE_ROWS = 10**6


def describe(dataset: Dataset) -> dict[str, Any]:
    """Plain facts about a log: what `zoo data` shows."""
    steps, notes, scale = dataset.transitions, dataset.notes, volume(dataset.spaces.actions)
    logged = notes.get("columns", {}).get("obs", [])
    return {
        "episodes": dataset.n_episodes,
        "transitions": len(dataset),
        "rows": notes.get("rows"),
        "terminated": int(steps.terminated.sum()),
        "truncated": dataset.n_episodes - int(steps.terminated.sum()),
        "columns": notes.get("columns"),
        "next_masks": notes.get("next_masks", []),
        "unused_columns": notes.get("unused", []),
        "observations": _observations(dataset, logged),
        "actions": _actions(dataset),
        "lengths": _spread(dataset.lengths),
        "rewards": _spread(steps.rewards),
        "returns": _spread(dataset.returns()),
        "propensities": None if steps.propensities is None else _spread(steps.propensities / scale),
        "thin": _thin(dataset, column_names(dataset.spaces.observations, logged)),
        "remarks": [*notes.get("remarks", []), *leaks(dataset)],
    }


def column_names(encoder: Encoder, logged: list[str]) -> list[str]:
    """A name for each column of a row: the log's own, where it has one for each value."""
    options = (logged, key_names(encoder), observation_names(encoder))
    return row_names(encoder, next(names for names in options if len(names) == encoder.n_values))


def _spread(values: Array) -> dict[str, float]:
    return {"min": float(values.min()), "mean": float(values.mean()), "max": float(values.max())}


def _observations(dataset: Dataset, logged: list[str]) -> list[dict[str, Any]]:
    encoder, rows = dataset.spaces.observations, dataset.transitions.observations
    described: list[dict[str, Any]] = []
    names = column_names(encoder, logged)
    for leaf, block in zip(encoder.leaves, encoder.blocks, strict=True):
        block = slice(block.start, block.start + leaf.n_values)
        if leaf.n_values > MOST_COLUMNS and len(logged) != encoder.n_values:
            # A picture is one column of a log.
            name = f"{names[block.start]} ... {names[block.stop - 1]}"
            described.append({"name": name, "type": "number", **_spread(rows[:, block])})
            continue
        for at in range(block.start, block.stop):
            if leaf.categorical:
                distinct = rows[np.unique(rows[:, at], return_index=True)[1], block]
                labels = leaf.decode(distinct).reshape(len(distinct), -1)[:, at - block.start]
                values = [label for label in labels.tolist() if label is not None]
                about: dict[str, Any] = {"type": "category", "values": values}
                missing = rows[:, at] == getattr(leaf.space, "positions", {}).get(None, -1)
            else:
                missing = encoder.missing(rows, at)
                present = rows[:, at] if missing.all() else rows[~missing, at]
                about = {"type": "number", **_spread(present)}
            share = {"missing": float(missing.mean())} if missing.any() else {}
            described.append({"name": names[at], **about, **share})
    return described


def _actions(dataset: Dataset) -> dict[str, Any]:
    decoder, actions = dataset.spaces.actions, dataset.transitions.actions
    if decoder.continuous:
        parts = decoder.to_columns(actions)
        return {"type": decoder.sort, "parts": [_spread(part) for part in parts]}
    taken = action_slots(decoder, actions)
    counts = np.bincount(taken.ravel(), minlength=decoder.n_actions).tolist()
    facts: dict[str, Any] = {
        "type": decoder.sort,
        "counts": dict(zip(action_labels(decoder), counts, strict=True)),
    }
    if amounts := decoder.amount_columns.tolist():
        parts = decoder.to_columns(actions)
        facts["parts"] = [_spread(parts[at]) | {"column": at} for at in amounts]
    return facts


def _thin(dataset: Dataset, names: list[str]) -> list[str]:
    """Sentences on the situations in which the log cannot compare its actions."""
    encoder, decoder = dataset.spaces.observations, dataset.spaces.actions
    if decoder.continuous:
        return _narrow_actions(dataset, decoder)
    coverage = Coverage.of(dataset)
    counts = coverage.counts
    lone = (counts >= ENOUGH_SAMPLES).sum(axis=1) <= len(decoder.sizes)
    findings = []
    if counts[lone].sum() > 0.01 * counts.sum() and max(decoder.sizes) > 1:
        findings.append(
            f"{counts[lone].sum() / counts.sum():.0%} of the steps are in situations where no "
            f"second action was taken {ENOUGH_SAMPLES} times."
        )
    masks = dataset.transitions.masks
    if coverage.states is not None:
        allowed = np.full(counts.shape, masks is None)
        if masks is not None:
            allowed[coverage.regions(encoder, dataset.transitions.observations)] = masks
        if rare := int(np.sum(counts[allowed] < ENOUGH_SAMPLES)):
            findings.append(
                f"In the {counted(len(counts), 'state')} that occur, {rare:,} of {allowed.sum():,} "
                f"pairs of a state and an action were taken under {ENOUGH_SAMPLES} times, "
                f"{np.sum(counts[allowed] == 0):,} never."
            )
    if decoder.sort == "discrete" and decoder.n_actions <= MOST_ACTIONS and masks is None:
        findings += _gaps(dataset, names)[:MOST_FINDINGS]
    return findings


def _gaps(dataset: Dataset, names: list[str]) -> list[str]:
    """The ends of a column's range, and the categories, in which an action was never taken."""
    steps = dataset.transitions[:: 1 + len(dataset) // SAMPLE_ROWS]
    encoder = dataset.spaces.observations
    gaps: list[tuple[float, str]] = []
    for action, label in enumerate(action_labels(dataset.spaces.actions)):
        taken = steps.actions == action
        if not taken.any():
            gaps.append((1.0, f"Action {label} was never taken."))
        for at in encoder.value_columns[: MOST_COLUMNS * taken.any()].tolist():
            name, column = names[at], steps.observations[:, at]
            if encoder.categorical[at]:
                lacking = ~np.isin(column, column[taken])
                examples = np.unique(column[lacking], return_index=True)[1][:4]
                rows = steps.observations[lacking][examples]
                value = encoder.value_columns.searchsorted(at)
                values = encoder.to_columns(rows)[value].tolist() if len(rows) else []
                text = ", ".join("missing" if each is None else str(each) for each in values[:3])
                regions = {f"is {text}{', ...' if len(values) > 3 else ''}": lacking}
            else:
                missing = encoder.missing(steps.observations, at)
                regions = {} if missing[taken].any() else {"is missing": missing}
                if len(numbers := column[taken & ~missing]):
                    low, high = numbers.min(), numbers.max()
                    regions[f"is below {number(low)}"] = (column < low) & ~missing
                    regions[f"is above {number(high)}"] = (column > high) & ~missing
            for where, lacking in regions.items():
                # An action taken at random leaves gaps too, but hardly one as large as this.
                if (share := float(lacking.mean())) > max(0.01, ENOUGH_SAMPLES / taken.sum()):
                    sentence = f"Action {label} was never taken where {name} {where}"
                    gaps.append((share, f"{sentence} ({share:.0%} of the steps)."))
    return [sentence for _, sentence in sorted(gaps, reverse=True)]


def _narrow_actions(dataset: Dataset, decoder: Decoder) -> list[str]:
    """Real actions that hardly vary among similar observations."""
    steps = dataset.transitions[:: 1 + len(dataset) // 20_000]
    regions = Coverage.of(dataset).regions(dataset.spaces.observations, steps.observations) + 1
    sizes = np.maximum(np.bincount(regions), 1)
    findings = []
    for at, part in enumerate(steps.actions.T):
        deviation = np.std(part - (np.bincount(regions, part) / sizes)[regions])
        if deviation <= 0.5 * part.std() or (deviation < 0.2 and decoder.sort == "continuous"):
            name = "The action" if steps.actions.shape[1] == 1 else f"Part {at} of the action"
            spread = number(deviation * decoder.radius[at], 2)
            findings.append(f"{name} varies by only {spread} among similar observations.")
    return findings[:MOST_FINDINGS]
