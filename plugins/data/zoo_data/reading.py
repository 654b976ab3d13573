"""From a table to a dataset."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zoo_core import Dataset, InputError, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.columns import Columns
from zoo_core.spaces import Spaces
from zoo_data import cells, doubts, encoding, episodes, kinds
from zoo_data.column import Column
from zoo_data.encoding import require
from zoo_data.roles import CONVENTIONS, Header, key, resolve
from zoo_data.sources import open_table
from zoo_data.table import Reading, Table

logger = logging.getLogger("zoo")


def read(source: object, columns: Columns, spaces: Spaces | None) -> Dataset:
    """The reader of every format that is a table."""
    table = open_table(source, columns)
    dataset = Reader(table, columns, spaces).dataset()
    for remark in dataset.notes["remarks"]:
        logger.warning(f"{table.title}: {remark}")
    return dataset


class Reader:
    """One reading of a table. Each column is let go once it is used, to keep memory low."""

    def __init__(self, table: Table, given: Columns, spaces: Spaces | None) -> None:
        self.table, self.given, self.declared = table, given, spaces
        self.header = header = Header(table.title, table.header)
        roles = resolve(header, given, encoding.field_names(spaces.observations) if spaces else ())
        labelled = [name for name in table.categorical if name not in roles.numeric]
        self.roles = roles.model_copy(update={"categorical": (*roles.categorical, *labelled)})
        self.next_mask = tuple(filter(None, map(header.successor, roles.mask)))
        if roles.next_obs and len(self.next_mask) != len(roles.mask):
            raise InputError(f"{table.title} needs a next_{roles.mask[0]} beside its next state.")
        wanted = self._wanted()
        self.uses, self.readings = Counter(name for name, _ in wanted), dict(wanted)
        for name, _ in set(wanted) - set(self.readings.items()):
            raise InputError(f"The column {name!r} has two roles that do not go together.")
        self.fetched = table.fetch(self.readings)
        self.count = len(self.fetched[roles.action[0]].values)

    def dataset(self) -> Dataset:
        """Check every cell that is used, and arrange the transitions."""
        roles, table = self.roles, self.table
        ordering, terminated, truncated = self._arrangement()
        acted = ~np.logical_and.reduce([self.fetched[name].missing for name in roles.action])
        self._require_observations(terminated)
        if roles.next_obs:
            used = np.ones(self.count, bool)
        else:
            fix = (
                f"mark it in {roles.terminated!r}" if roles.terminated else "give --ends terminated"
            )
            links = episodes.link_steps(table, ordering, terminated, truncated, acted, fix)
            used = np.bincount(links.rows, minlength=self.count) > 0
        for name in roles.action:
            require(table, self.fetched[name], used, self._if_labels(name))
            self.fetched[name] = self.fetched[name].only(used)
        spaces = self.declared or self._guess_spaces()
        observations = successors = self._observations(roles.obs, spaces)
        if roles.next_obs:
            successors = self._successors(observations, spaces)
            continues = episodes.follow_on(ordering, observations, successors, spaces.observations)
            if roles.episode and roles.time:
                continues = episodes.without_gaps(ordering, continues)
                # A skip that ends an episode does not count as one step.
                ordering.remarks = ordering.remarks if continues.all() else []
            links = episodes.link_transitions(ordering, terminated, truncated, continues)
        actions = encoding.encode_actions(table, self._take(roles.action), spaces.actions)
        masks, next_masks = self._masks(spaces, actions, used, links)
        rewards = self._rewards(used, acted, links)
        propensities = self._propensities(spaces, used, links)
        actions = actions[links.rows]
        observations = _gather(observations, links.rows)
        if roles.next_obs:
            successors = _gather(successors, links.rows)
        else:
            # All but the last of an episode are already there, so the source can go first.
            ended = np.flatnonzero(links.terminated | links.truncated)
            finals = successors[links.next_rows[ended]]
            del successors
            successors = np.roll(observations, -1, axis=0)
            successors[ended] = finals
            if not (self.given.obs or self.declared) and len(roles.obs) == observations.shape[1]:
                going = np.flatnonzero(~links.terminated[: doubts.SAMPLE_ROWS])
                doubts.check_foresight(table, roles.obs, observations[going], successors[going])
        steps = Transitions(
            observations, actions, rewards, successors, links.terminated, links.truncated
        )
        steps = replace(steps, masks=masks, next_masks=next_masks, propensities=propensities)
        return Dataset(steps, spaces, self._notes(ordering.remarks + links.remarks))

    def _notes(self, remarks: list[str]) -> dict[str, Tree]:
        roles = self.roles.plain()
        return {
            "columns": {role: roles[role] for role in (*CONVENTIONS, "next_obs")},
            "rows": self.count,
            "unused": [name for name in self.table.header if name not in self.uses],
            "remarks": remarks,
        }

    def _wanted(self) -> list[tuple[str, Reading]]:
        roles, declared = self.roles, self.declared
        if declared is None:
            found = {name: self._guess(name) for name in roles.obs + roles.action}
        else:
            found = encoding.readings(declared.observations.leaves, roles.obs)
            found |= encoding.readings([declared.actions.leaf], roles.action)
        wanted = list(found.items())
        wanted += [
            (later, found[now]) for now, later in zip(roles.obs, roles.next_obs, strict=False)
        ]
        numbers = [roles.reward, roles.cost, roles.terminated, roles.truncated, roles.propensity]
        wanted += [(name, "number") for name in (*numbers, *roles.mask, *self.next_mask) if name]
        if roles.time:
            dated = roles.time_format or self.table.guess(roles.time) == "label"
            dated = dated or self.table.looks_like(roles.time, cells.MONTH)
            wanted.append((roles.time, "moment" if dated else "number"))
        if roles.episode:
            wanted.append((roles.episode, "label"))
        return wanted

    def _guess(self, name: str) -> Reading:
        if name in self.roles.categorical:
            return "label"
        return "number" if name in self.roles.numeric else self.table.guess(name)

    def _take(self, names: Sequence[str]) -> list[Column]:
        taken = [self.fetched[name] for name in names]
        for name in names:
            self.uses[name] -= 1
            if self.uses[name] == 0:
                del self.fetched[name]
        return taken

    def _single(self, name: str) -> Column:
        [column] = self._take([name])
        if column.width != 1:
            raise InputError(f"{self.table.title}: {name!r} should hold one number in each row.")
        return replace(column, values=column.values.reshape(self.count))

    def _if_labels(self, name: str) -> str:
        return "" if self.declared else f" If the column holds labels, give --categorical {name}."

    def _ordering(self, whole_rows: bool) -> episodes.Ordering:
        roles = self.roles
        episode = self._single(roles.episode) if roles.episode else None
        time = self._single(roles.time) if roles.time else None
        if episode:
            require(self.table, episode)
            if episode.name not in roles.categorical:
                doubts.check_episodes(self.table, episode)
        for position in np.flatnonzero(time.missing)[:1] if time else ():
            how = "Write dates as 2024-01-31, or give a --time-format such as %d/%m/%Y."
            self.table.refuse(str(roles.time), position, f"is not a number or a clear date. {how}")
        ordering = episodes.order(self.table, self.count, episode, time, whole_rows)
        if time and not self.given.time:
            vague = key(time.name) in ("t", "time") and self.readings[time.name] == "number"
            if vague or self.table.looks_like(time.name, cells.TIME_OF_DAY):
                doubts.check_time(self.table, time, ordering, observed=time.name in roles.obs)
        return ordering

    def _arrangement(self) -> tuple[episodes.Ordering, Array, Array]:
        """The order of the rows, and which of them are terminated and truncated."""
        roles = self.roles
        terminated, truncated = (self._flags(name) for name in (roles.terminated, roles.truncated))
        # `done` is set at a time limit too.
        if key(roles.terminated or "") in ("done", "dones"):
            terminated &= ~truncated
        final = roles.ends == "terminated"
        if final and roles.terminated:
            raise InputError(f"{roles.terminated!r} marks the true ends: leave --ends out.")
        marked = roles.terminated or roles.truncated or roles.next_obs
        if not (roles.episode or roles.time or marked or final):
            raise InputError(
                f"Nothing in {self.table.title} says what follows a row. Give --episode, --time "
                "or --next-obs; or --ends terminated, if each row is a decision of its own. "
                f"{self.header.listing}"
            )
        ordering = self._ordering(bool(roles.next_obs or terminated.all() or final))
        if final:
            last = ordering.rows[ordering.last | (not ordering.divided and not marked)]
            terminated[last] = ~truncated[last]
        return ordering, terminated, truncated

    def _flags(self, name: str | None) -> Array:
        if name is None:
            return np.zeros(self.count, bool)
        # A row that holds only a final observation need not say more.
        return self._truths(self._single(name), ~self.fetched[self.roles.action[0]].missing)

    def _truths(self, column: Column, needed: Array) -> Array:
        wrong = ~np.isin(column.values, (0, 1)).reshape(self.count, -1).all(axis=1)
        for position in np.flatnonzero(wrong & needed)[:1]:
            fix = "Write true or false, or 1 or 0."
            self.table.refuse(column.name, position, f"is no flag. {fix}", if_empty=fix)
        truths: Array = column.values == 1
        return truths

    def _require_observations(self, terminated: Array) -> None:
        for name in self.roles.obs:
            require(self.table, self.fetched[name], fix=self._if_labels(name))
        for name in self.roles.next_obs:
            require(self.table, self.fetched[name], ~terminated)

    def _guess_spaces(self) -> Spaces:
        roles, fetched = self.roles, self.fetched
        names = [*zip(roles.obs, roles.next_obs or roles.obs, strict=True)]
        for now, later in [*names, *zip(roles.action, roles.action, strict=True)]:
            if fetched[now].labels is not None and now not in roles.categorical:
                for name in dict.fromkeys((now, later)):
                    kinds.check_labels(self.table, fetched[name])
        pairs = [[fetched[name] for name in dict.fromkeys(pair)] for pair in names]
        offered = sum(fetched[name].width for name in roles.mask)
        actions = kinds.action_space([fetched[name] for name in roles.action], roles, offered)
        return Spaces.of(kinds.observation_space(pairs, roles), actions)

    def _observations(self, names: Sequence[str], spaces: Spaces) -> Array:
        return encoding.encode_observations(self.table, self._take(names), spaces.observations)

    def _successors(self, observations: Array, spaces: Spaces) -> Array:
        """A true end may have none, and then stays where it was."""
        lacking = np.logical_or.reduce([self.fetched[n].missing for n in self.roles.next_obs])
        successors = self._observations(self.roles.next_obs, spaces)
        successors[lacking] = observations[lacking]
        return successors

    def _rewards(self, used: Array, acted: Array, links: episodes.Links) -> Array:
        column = self._single(self.roles.reward or str(self.roles.cost))
        require(self.table, column, used)
        for position in np.flatnonzero(~acted & (abs(column.values) > 0))[:1]:
            complaint = "has no action in its row. Add it to the row of the last action."
            self.table.refuse(column.name, position, complaint)
        if not (self.roles.ends or self.roles.terminated):
            doubts.check_last_rewards(self.table, column, used, acted)
        rewards: Array = column.values[links.rows]
        return rewards if self.roles.reward else 0.0 - rewards

    def _propensities(self, spaces: Spaces, used: Array, links: episodes.Links) -> Array | None:
        if self.roles.propensity is None:
            return None
        column, decoder = self._single(self.roles.propensity), spaces.actions
        require(self.table, column, used)
        most = np.inf if decoder.continuous else 1 + 1e-6
        for position in np.flatnonzero(used & ((column.values <= 0) | (column.values > most)))[:1]:
            complaint = "cannot be the probability of an action that was taken."
            self.table.refuse(column.name, position, complaint)
        propensities: Array = column.values[links.rows]
        return propensities * encoding.volume(decoder)

    def _masks(
        self, spaces: Spaces, actions: Array, used: Array, links: episodes.Links
    ) -> tuple[Array | None, Array | None]:
        if not self.roles.mask:
            return None, None
        masks = next_masks = self._allowed(self.roles.mask, spaces, used)
        if self.roles.next_obs:
            next_masks = self._allowed(self.next_mask, spaces, used)
        chosen = encoding.action_slots(spaces.actions, actions)
        for position in np.flatnonzero(used & ~np.take_along_axis(masks, chosen, 1).all(1))[:1]:
            self.table.refuse(self.roles.action[0], position, "is forbidden by the row's mask.")
        next_masks = next_masks[links.next_rows]
        next_masks[links.terminated | ~next_masks.any(axis=1)] = True
        return masks[links.rows], next_masks

    def _allowed(self, names: Sequence[str], spaces: Spaces, used: Array) -> Array:
        masks = np.column_stack([self._truths(column, used) for column in self._take(names)])
        if masks.shape[1] != spaces.actions.n_actions:
            raise InputError(
                f"{self.table.title} has masks for {masks.shape[1]} actions, and its actions are "
                f"{spaces.actions}. If some were never taken, name the MDP that declares them."
            )
        return masks


def _gather(array: Array, rows: Array) -> Array:
    """Rows in C order, whatever the order of the source."""
    gathered = np.empty((len(rows), array.shape[1]), array.dtype)
    for start in range(0, len(rows), 2**16):
        gathered[start : start + 2**16] = array[rows[start : start + 2**16]]
    return gathered
