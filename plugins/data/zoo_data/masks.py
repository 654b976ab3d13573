"""Which column of a mask belongs to which action."""

import re
from collections.abc import Sequence

import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.spaces import Decoder, key_names
from zoo_data.column import Column
from zoo_data.roles import Header, key, numbered
from zoo_data.table import Table


def action_labels(decoder: Decoder) -> list[str]:
    """A name for each column of a mask, or of a row of probabilities."""
    if decoder.sort == "discrete":
        return [str(label) for label in decoder.decode(np.arange(decoder.n_actions))]
    names, labels = key_names(decoder.encoder) or range(decoder.width), []
    for at, size in zip(decoder.choice_columns, decoder.sizes, strict=True):
        actions = np.zeros((size, decoder.width), np.int64)
        actions[:, at] = np.arange(size)
        labels += [f"{names[at]}_{label}" for label in decoder.to_columns(actions)[at].tolist()]
    return labels


def named_actions(names: Sequence[str], labels: Sequence[str]) -> list[str] | None:
    """The action in each of headers such as `can_run`, if there is a header for every label."""
    for spelt in (str, _folded):
        headers, known = list(map(spelt, names)), {spelt(label): label for label in labels}
        first = re.compile(rf"(?<!\d){re.escape(next(iter(known)))}(?!\d)")
        for header in headers:
            for found in first.finditer(header):
                before, after = header[: found.start()], header[found.end() :]
                if all(each.startswith(before) and each.endswith(after) for each in headers):
                    said = [each[len(before) : len(each) - len(after)] for each in headers]
                    if len(known) == len(labels) and known.keys() <= set(said):
                        return [known.get(each, each) for each in said]
    return None


def in_action_order(
    header: Header, names: Sequence[str], decoder: Decoder, listed: Sequence[str]
) -> list[str]:
    """The columns of a mask, by the actions that they name.

    Those that name none go by position if they are numbered so, or were `listed` one by one.
    """
    if len(names) < 2 or len(names) != decoder.n_actions:
        return list(names)
    labels = action_labels(decoder)
    if said := named_actions(names, labels):
        columns = dict(zip(said, names, strict=True))
        return [columns[label] for label in labels]
    worded = decoder.sort != "discrete" or not all(re.match(r"-?\d", each) for each in labels)
    if list(map(key, listed)) == list(map(key, names)):
        words = [set(key(name).split("_")) for name in names]
        crossed = worded and any(
            key(label) not in words[at] and sum(key(label) in each for each in words) == 1
            for at, label in enumerate(labels)
        )
        if not crossed:
            if worded != numbered(names):
                pairs = ", ".join(f"{a} for {b}" for a, b in zip(names[:8], labels, strict=False))
                header.remarks.append(f"The masks go by position: {pairs}.")
            return list(names)
    for start in (0, 1) if worded else (0,):
        positions = [str(start + at) for at in range(len(names))]
        if numbered(names) and (said := named_actions(names, positions)):
            return [name for _, name in sorted(zip(map(int, said), names, strict=True))]
    raise InputError(
        f"{header.title}: the masks {', '.join(names[:8])} do not name the actions "
        f"{', '.join(labels[:8])}. Rename them, or list them with --mask in that order."
    )


def truths(table: Table, column: Column, needed: Array | bool = True) -> Array:
    """A column of flags."""
    wrong = np.asarray(~np.isin(column.values, (0, 1)).reshape(len(column.values), -1).all(axis=1))
    fix = "Write true or false, or 1 or 0."
    table.refuse_any(column.name, wrong & needed, f"is no flag. {fix}", if_empty=fix)
    found: Array = column.values == 1
    return found


def allowed(
    table: Table, columns: Sequence[Column], decoder: Decoder, needed: Array | bool = True
) -> Array:
    """A mask for each row, from columns in the order of the actions."""
    masks = np.column_stack([truths(table, column, needed) for column in columns])
    if masks.shape[1] != decoder.n_actions:
        raise InputError(
            f"{table.title} has masks for {masks.shape[1]} actions, and the actions are {decoder}. "
            "Give --mask a column for each. If a log never took some, name the MDP that has them."
        )
    return masks


def _folded(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", key(name))
