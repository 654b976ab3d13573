"""From a table to a dataset."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zoo_core import Dataset, InputError, Transitions
from zoo_core.arrays import Array, Tree
from zoo_core.columns import Columns
from zoo_core.experience import action_slots
from zoo_core.spaces import Spaces
from zoo_data import (
    ambiguities,
    cells,
    codes,
    dates,
    encoding,
    episodes,
    kinds,
    masks,
    missing,
    propensities,
)
from zoo_data.arranging import Arranger, time_reading
from zoo_data.column import Column
from zoo_data.encoding import require, require_finite
from zoo_data.resolving import declared_names, resolve
from zoo_data.roles import CONVENTIONS, Header
from zoo_data.sources import open_table
from zoo_data.table import Reading, Table

logger = logging.getLogger("zoo")


def read(source: object, columns: Columns, spaces: Spaces | None) -> Dataset:
    """The reader of every format that is a table."""
    with open_table(source, columns) as table:
        dataset = Reader(table, columns, spaces).dataset()
    for remark in dataset.notes["remarks"]:
        logger.warning(f"{table.title}: {remark}")
    return dataset


class Reader:
    """One reading of a table. Each column is let go once it is used, to keep memory low."""

    def __init__(self, table: Table, given: Columns, spaces: Spaces | None) -> None:
        self.table, self.given, self.declared = table, given, spaces
        self.header = header = Header(table.title, table.header, table.unnamed)
        known = declared_names(spaces.observations, header) if spaces else []
        self.stated = text = str(given.propensity or "")
        """The propensity, if the user gave it in place of a column."""
        if propensities.is_stated(text) and not header.find(text):
            given = given.model_copy(update={"propensity": ""})
            for name in header.conventional("propensity"):
                remark = f"The propensity is {text}. To use the column, give --propensity {name}."
                header.remarks.append(remark)
        else:
            self.stated = ""
        parts = declared_names(spaces.actions.encoder, header) if spaces else []
        self.roles = roles = resolve(header, given, known, parts)
        if roles.time is given.time is None:
            # Dates without a header are a DataFrame's index.
            dated = (name for name in table.unnamed if table.looks_like(name, dates.DATE))
            self.roles = roles = roles.model_copy(update={"time": next(dated, None)})
        self.next_mask = {name: later for name in roles.mask if (later := header.successor(name))}
        for name in [name for name in roles.mask if roles.next_obs and name not in self.next_mask]:
            raise InputError(f"{table.title} needs a next_{name} beside its next state.")
        table.observe(roles.obs + roles.next_obs)
        wanted = self._wanted()
        self.uses, self.readings = Counter(name for name, _ in wanted), dict(wanted)
        for name, reading in set(wanted) - set(self.readings.items()):
            if self.readings[name] == "moment" and name in roles.obs:
                raise InputError(f"The observation {name!r} holds dates. {ambiguities.NO_DATES}")
            if {reading, self.readings[name]} & {"label", "moment"}:
                raise InputError(f"The column {name!r} has two roles that do not go together.")
            self.readings[name] = "flag" if "flag" in (reading, self.readings[name]) else "number"
        self._fetch()
        self.count = len(self.fetched[roles.action[0]].values)

    def dataset(self) -> Dataset:
        """Check every cell that is used, and arrange the transitions."""
        roles, table = self.roles, self.table
        acted = ~np.logical_and.reduce([self.fetched[name].missing for name in roles.action])
        arranger = Arranger(table, self.given, roles, self._single, acted)
        ordering, terminated, truncated = arranger.arrange()
        for name in roles.obs:
            require_finite(table, self.fetched[name], fix=self._if_labels(name))
        for name in roles.next_obs:
            require_finite(table, self.fetched[name], ~terminated)
        if roles.next_obs:
            used = np.ones(self.count, bool)
        else:
            marked = roles.terminated
            fix = f"mark it in {marked!r}" if marked else "give --ends terminated"
            links = episodes.link_steps(table, ordering, terminated, truncated, acted, fix)
            used = np.bincount(links.rows, minlength=self.count) > 0
        for name in roles.action:
            require(table, self.fetched[name], used, self._if_labels(name))
            self.fetched[name] = self.fetched[name].only(used)
        spaces = self.declared or self._guess_spaces(~terminated)
        observations = successors = self._observations(roles.obs, spaces)
        if roles.next_obs:
            successors = self._successors(observations, spaces, terminated)
            continues = episodes.follow_on(ordering, observations, successors, spaces.observations)
            if roles.episode and roles.time:
                continues = episodes.without_gaps(ordering, continues)
            final = roles.ends == "terminated"
            links = episodes.link_transitions(ordering, terminated, truncated, continues, final)
        actions = encoding.encode_actions(table, self._take(roles.action), spaces.actions)
        allowed, next_allowed = self._masks(spaces, actions, used, links)
        last = ordering.last_actions(acted, truncated)
        if roles.next_obs and not ordering.divided:
            last[links.rows] = links.truncated & ~np.asarray(ordering.gaps)
        last &= ~(truncated & used)  # These are marked, and their rewards count.
        rewards = self._rewards(used, acted, last, links)
        logged = self._propensities(spaces, used, links)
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
            listed = self.given.obs and not any(map(self.header.is_pattern, self.given.obs))
            values = spaces.observations.value_columns
            if not (listed or self.declared) and len(roles.obs) == len(values):
                going = np.flatnonzero(~links.terminated[: ambiguities.SAMPLE_ROWS])
                now, later = observations[going][:, values], successors[going][:, values]
                ambiguities.check_foresight(table, roles.obs, now, later)
        steps = Transitions(
            observations, actions, rewards, successors, links.terminated, links.truncated
        )
        steps = replace(steps, masks=allowed, next_masks=next_allowed, propensities=logged)
        if self.stated:
            steps.propensities = propensities.stated(self.stated, steps, spaces.actions)
            self.header.remarks += propensities.contradiction(self.stated, steps, spaces.actions)
        notes = self._notes(self.header.remarks + ordering.remarks + links.remarks)
        notes |= {"cut_short": True} if links.cut_short else {}
        groups = ordering.groups(links.rows[steps.ended])
        calendar = None if ordering.times is None else ordering.times[links.rows]
        return Dataset(steps, spaces, notes, groups, calendar)

    def _notes(self, remarks: list[str]) -> dict[str, Tree]:
        roles, table = self.roles.plain(), self.table
        roles["propensity"] = self.stated or roles["propensity"]
        empty = {name for name in table.unnamed if not any(table.top[name])}
        return {
            "columns": {role: roles[role] for role in (*CONVENTIONS, "next_obs")},
            "next_masks": list(self.next_mask.values()),
            "declared": self.declared is not None,
            "rows": self.count,
            "unused": [name for name in table.header if not (name in self.uses or name in empty)],
            "remarks": remarks,
        }

    def _wanted(self) -> list[tuple[str, Reading]]:
        roles, declared, table = self.roles, self.declared, self.table
        if declared is None:
            found = {name: self._guess(name) for name in roles.obs + roles.action}
        else:
            found = encoding.readings(declared.observations.leaves, roles.obs, table)
            found |= encoding.readings(declared.actions.leaves, roles.action, table)
        wanted = list(found.items())
        wanted += zip(roles.next_obs, (found[name] for name in roles.obs), strict=False)
        numbers = (roles.reward, roles.cost, roles.propensity)
        wanted += [(str(name), "number") for name in numbers if name]
        flags = (roles.terminated, roles.truncated, *roles.mask, *self.next_mask.values())
        wanted += [(name, "flag") for name in flags if name]
        if roles.time:
            wanted.append((roles.time, time_reading(table, roles.time)))
        if roles.episode:
            wanted.append((roles.episode, "label"))
        return wanted

    def _guess(self, name: str) -> Reading:
        roles, table = self.roles, self.table
        if name in roles.numeric:
            return "number"
        if name in roles.categorical or name in table.categorical:
            return "label"
        reading = table.guess(name)
        part = table.holds_arrays(name) or (name in roles.action and len(roles.action) > 1)
        plain = part or table.is_real(name)
        return "number or code" if reading == "number" and not plain else reading

    def _fetch(self) -> None:
        """With codes as labels, and every spelling of "missing" as a missing cell."""
        roles, table, declared = self.roles, self.table, self.declared
        self.groups = {name: [name] for name in roles.obs + roles.action}
        for now, later in zip(roles.obs, roles.next_obs, strict=False):
            if later != now:
                self.groups[now].append(later)
        open_ = {
            now: names
            for now, names in self.groups.items()
            if all(self.readings[name] == "number or code" for name in names)
        }
        spelt = codes.likely(table, (name for names in open_.values() for name in names))
        self.fetched = fetched = table.fetch(self.readings, spelt)
        states = roles.obs if kinds.is_state(roles.obs) else ()
        self.header.remarks += codes.keep(table, fetched, open_, states, roles.action)
        for now, names in self.groups.items():
            for name in (name for name in names if self.readings[name] == "label"):
                column = fetched[name]
                if declared:
                    leaves = [*declared.observations.leaves, *declared.actions.leaves]
                    fetched[name] = encoding.drop_unknown_gaps(leaves, column)
                elif now not in roles.categorical:
                    # A source that has types has empty cells too, so its NA may be a region.
                    kept = cells.SHORT_LABELS if now in table.categorical else set()
                    fetched[name] = column.without(cells.without_value(column.labels or []) - kept)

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

    def _guess_spaces(self, going: Array) -> Spaces:
        roles, fetched = self.roles, self.fetched
        for name in (name for name in roles.obs if fetched[name].empty.all()):
            raise InputError(
                f"{self.table.title}: column {name!r} has no value in any row. Leave it out."
            )
        for now, names in self.groups.items():
            if now in roles.obs and now not in roles.categorical and roles.dates != "labels":
                ambiguities.check_dates(self.table, fetched[now])
            if now not in roles.categorical and now not in self.table.categorical:
                for name in names:
                    if self.readings[name] == "label":
                        kinds.check_labels(self.table, fetched[name])
                    kinds.check_count(self.table, fetched[name], observed=now in roles.obs)
        pairs = [[fetched[name] for name in self.groups[now]] for now in roles.obs]
        offered = sum(fetched[name].width for name in roles.mask)
        actions = kinds.action_space([fetched[name] for name in roles.action], roles, offered)
        space, remarks = missing.with_missing(kinds.observation_space(pairs, roles), pairs, going)
        self.header.remarks += remarks
        return Spaces.of(space, actions)

    def _observations(
        self, names: Sequence[str], spaces: Spaces, needed: Array | bool = True
    ) -> Array:
        columns, encoder = self._take(names), spaces.observations
        rows, replaced = encoding.encode_observations(self.table, columns, encoder, needed)
        self.header.remarks += missing.on_stand_ins(replaced)
        return rows

    def _successors(self, observations: Array, spaces: Spaces, terminated: Array) -> Array:
        """A true end may have none, and then stays where it was."""
        lacking = np.logical_or.reduce([self.fetched[n].missing for n in self.roles.next_obs])
        successors = self._observations(self.roles.next_obs, spaces, ~terminated)
        successors[lacking & terminated] = observations[lacking & terminated]
        return successors

    def _rewards(self, used: Array, acted: Array, last: Array, links: episodes.Links) -> Array:
        column = self._single(self.roles.reward or str(self.roles.cost))
        require(self.table, column, used)
        for position in np.flatnonzero(~acted & (abs(column.values) > 0))[:1]:
            if self.table.cell(name := self.roles.action[0], position).strip():
                complaint = f"stands for no action. Fill it in.{self._if_labels(name)}"
                self.table.refuse(name, position, complaint)
            complaint = "has no action in its row. Add it to the row of the last action."
            self.table.refuse(column.name, position, complaint)
        if not (self.roles.ends or self.roles.terminated):
            ambiguities.check_last_rewards(self.table, column, last, acted)
        rewards: Array = column.values[links.rows]
        return rewards if self.roles.reward else 0.0 - rewards

    def _propensities(self, spaces: Spaces, used: Array, links: episodes.Links) -> Array | None:
        if self.roles.propensity is None:
            return None
        column, decoder = self._single(str(self.roles.propensity)), spaces.actions
        require(self.table, column, used)
        most = np.inf if len(decoder.amount_columns) else 1 + 1e-6
        wrong = used & ((column.values <= 0) | (column.values > most))
        complaint = "cannot be the probability of an action that was taken."
        self.table.refuse_any(column.name, wrong, complaint)
        return np.asarray(column.values[links.rows] * encoding.volume(decoder))

    def _masks(
        self, spaces: Spaces, actions: Array, used: Array, links: episodes.Links
    ) -> tuple[Array | None, Array | None]:
        if not self.roles.mask:
            return None, None
        table, decoder = self.table, spaces.actions
        names = masks.in_action_order(self.header, self.roles.mask, decoder, self.given.mask)
        self.roles = self.roles.model_copy(update={"mask": tuple(names)})
        now = later = masks.allowed(table, self._take(names), decoder, used)
        if self.roles.next_obs:
            going = np.zeros(self.count, bool)
            going[links.rows] = ~links.terminated
            following = self._take([self.next_mask[name] for name in names])
            later = masks.allowed(table, following, decoder, going)
        forbidden = ~np.take_along_axis(now, action_slots(decoder, actions), 1).all(1)
        table.refuse_any(self.roles.action[0], used & forbidden, "is forbidden by the row's mask.")
        later = later[links.next_rows]
        later[links.terminated | ~later.any(axis=1)] = True
        return now[links.rows], later


def _gather(array: Array, rows: Array) -> Array:
    """Rows in C order, whatever the order of the source."""
    gathered = np.empty((len(rows), array.shape[1]), array.dtype)
    for start in range(0, len(rows), 2**16):
        gathered[start : start + 2**16] = array[rows[start : start + 2**16]]
    return gathered
