"""The log's decisions beside a policy's, in all rows or some."""

from typing import Any

import numpy as np

from zoo_core import Dataset, Policy
from zoo_core.arrays import Array, one_hot
from zoo_core.experience import min_episodes
from zoo_lab.limits.parsing import action_names
from zoo_lab.offpolicy.appraisal import percent

MOST_CELLS, CHUNK_ROWS = 10**7, 4096
SAME = 0.1
"""A real action counts as unchanged within this share of the logged ones' deviation."""
POINTS, FACTOR, LEAST_POINTS = 0.1, 2.0, 0.02
"""An action's share changes much by so many points; or by this factor, and a few points."""
MOST_NAMED, MOST_CHANGES = 4, 6


def bounded(data: Dataset) -> Dataset:
    """All of a log, or as many of its episodes as can be described quickly."""
    width = data.spaces.observations.width + data.spaces.actions.n_actions
    if (share := MOST_CELLS / (len(data) * width)) >= 1:
        return data
    ranks = np.random.default_rng(0).permutation(data.n_groups)
    return data.select(ranks[data.group_numbers()[data.starts]] < share * data.n_groups)


def decided(policy: Policy, rows: Array, masks: Array | None) -> Array:
    """The probability of each discrete action. Other actions are numbers, in the user's units."""
    decoder, rng, pieces = policy.spaces.actions, np.random.default_rng(0), []
    for start in range(0, len(rows), CHUNK_ROWS):
        at = slice(start, start + CHUNK_ROWS)
        given = rows[at], None if masks is None else masks[at]
        if decoder.sort == "discrete":
            pieces.append(policy.probabilities(*given))
        else:
            pieces.append(np.column_stack(decoder.to_columns(policy.act(*given, rng))))
    return np.concatenate(pieces, dtype=np.float64)


class Decisions:
    """`today` and `advised` have a column for each of the `names`: an action, or a part of one."""

    def __init__(self, policy: Policy, data: Dataset) -> None:
        self.policy, self.data = policy, data
        steps, decoder = data.transitions, data.spaces.actions
        self.episodes = data.group_numbers()
        self.discrete = decoder.sort == "discrete"
        self.advised = decided(policy, steps.observations, steps.masks)
        if self.discrete:
            self.names = action_names(decoder)
            self.today = one_hot(steps.actions, decoder.n_actions)
        else:
            self.names = list(data.notes.get("columns", {}).get("action") or [])
            if len(self.names) != decoder.width:
                self.names = [f"action {at}" for at in range(decoder.width)]
            values = decoder.to_columns(steps.actions)  # Within bounds that are no one's own.
            self.today = np.column_stack(values).astype(np.float64)
        self.slack = SAME * self.today.std(axis=0) * decoder.continuous
        self.changed = self.distance(self.today, self.advised)

    def distance(self, one: Array, other: Array) -> Array:
        """For each row, the probability that two decisions differ."""
        if self.discrete:
            return np.asarray(abs(one - other).sum(axis=1) / 2)
        return np.asarray((abs(one - other) > self.slack).any(axis=1), np.float64)

    def common(self, chosen: Array) -> bool:
        """Whether enough episodes have these rows for a figure about them to be shown."""
        return len(np.unique(self.episodes[chosen])) >= min_episodes(self.data)

    def among(self, chosen: Array | slice = slice(None)) -> dict[str, Any]:
        """The mean decisions in some rows."""
        return {
            "share": len(self.changed[chosen]) / len(self.changed),
            "today": self.today[chosen].mean(axis=0, dtype=np.float64).tolist(),
            "advised": self.advised[chosen].mean(axis=0).tolist(),
            "changed": float(self.changed[chosen].mean()),
        }

    def mix(self) -> dict[str, Any]:
        """In all rows, with a sentence if it changes much."""
        found = self.among()
        mix = {"discrete": self.discrete, "actions": self.names} | found
        del mix["share"]
        if not self.discrete:
            mix["ranges"] = {
                key: np.quantile(values, [0.1, 0.9], axis=0).T.tolist()
                for key, values in (("today", self.today), ("advised", self.advised))
            }
        today, advised = np.array(found["today"]), np.array(found["advised"])
        gaps = abs(advised - today)
        if self.discrete:
            apart = np.maximum(today, advised) >= FACTOR * np.minimum(today, advised)
            much, show = (gaps >= POINTS) | (apart & (gaps >= LEAST_POINTS)), percent
        else:
            much, show = gaps > 0.5 * self.today.std(axis=0), "{:.3g}".format
        stem = "" if self.discrete else "mean "
        moves = [
            f"{stem}{self.names[at]} {show(today[at])} to {show(advised[at])}"
            for at in np.argsort(today - advised, kind="stable")
            if much[at]
        ]
        more = f", and {len(moves) - MOST_NAMED - 1} more" * (len(moves) > MOST_NAMED + 1)
        moves = [*moves[:MOST_NAMED], moves[-1]] if more else moves
        return mix | {"summary": f"the mix changes: {', '.join(moves)}{more}" if moves else None}

    def changes(self) -> list[tuple[dict[str, Any], Array, Array]]:
        """The commonest changes, each with the rows that could have it and its probabilities."""
        found = []
        if self.discrete:
            shares = self.today.T.astype(np.float64) @ self.advised
            np.fill_diagonal(shares, 0)
            for at in np.argsort(-shares, axis=None, kind="stable")[:MOST_CHANGES]:
                old, new = np.divmod(at, len(self.names))
                about: dict[str, Any] = {"from": self.names[old], "to": self.names[new]}
                among = self.today[:, old] > 0
                found.append((about, among, among * self.advised[:, new] * (old != new)))
        else:
            shifts = self.advised - self.today
            for at, sign in np.ndindex(min(len(self.names), MOST_NAMED), 2):
                rows = (1 - 2 * sign) * shifts[:, at] > self.slack[at]
                mean = float(shifts[rows, at].sum() / max(rows.sum(), 1))
                about = {"action": self.names[at], "shift": mean}
                found.append((about, np.ones(len(rows), bool), rows * 1.0))
        found.sort(key=lambda each: -each[2].mean())
        return [
            (about | {"share": float(rows.mean())}, among, rows)
            for about, among, rows in found[:MOST_CHANGES]
            if rows.any()
        ]
