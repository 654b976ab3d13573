"""The roles that columns play, and the headers that conventionally name them."""

import fnmatch
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from zoo_core import InputError
from zoo_core.errors import did_you_mean
from zoo_core.spaces import loose
from zoo_data.formats import natural

CONVENTIONS = {
    "obs": "observation observations obs state states s",
    "action": "action actions act a",
    "reward": "reward rewards rew r",
    "cost": "cost costs",
    "episode": "episode episodes episode_id episode_index ep trajectory trajectory_id traj",
    "time": "step timestep time_step t time timestamp datetime date",
    "terminated": "terminated terminations termination terminal terminals done dones",
    "truncated": "truncated truncations truncation timeout timeouts",
    "propensity": "propensity propensities pscore action_prob action_probability",
    "mask": "action_mask action_masks",
}
SUCCESSORS = ("next_{}", "next{}", "{}_next", "{}'", "{}_prime")
TENSES = (("_before", "_after"), ("_old", "_new"), ("_t", "_t1"), ("_t", "_t+1"), ("_t", "_tp1"))
TWINS = ("{}", "{}1", "{}_1", "{}2", "{}_2", "{}\u2019", "new_{}", "{}_new", "{}_after")
"""Names that may hold a next value, or something else. The first finds `s_` beside `s`."""
SEVERAL = ("obs", "next_obs", "action", "mask")
"""The roles that several columns may share."""


def key(name: str) -> str:
    """A name without the case, spaces and brackets that people vary."""
    return loose(unicodedata.normalize("NFKC", name))


def has_role(name: str) -> bool:
    """Whether this is a conventional header."""
    return key(name).removeprefix("next_") in " ".join(CONVENTIONS.values()).split()


def numbered(names: Sequence[str]) -> bool:
    """Whether these are the parts of one vector, such as `obs_0` and `obs_1`."""
    stems = {re.sub(r"_?\d+$", "#", key(name)) for name in names}
    return len(stems) == 1 and stems.pop().endswith("#")


class Header:
    """The names of a table's columns."""

    def __init__(self, title: str, names: Sequence[str], unnamed: Collection[str] = ()) -> None:
        self.title, self.unnamed = title, unnamed
        self.names = list(names)
        self.remarks: list[str] = []
        """On columns that were not matched by name."""
        self.keys = {name: key(name) for name in names}
        self._alike: dict[str, list[str]] = {}
        for name, found in self.keys.items():
            self._alike.setdefault(found, []).append(name)

    def find(self, name: str) -> str | None:
        """The column that this name means."""
        alike = self._alike.get(key(name), [])
        exact = [each for each in alike if each.strip() == name.strip()] or alike
        if len(exact) > 1:
            raise InputError(f"{self.title} has {len(exact)} columns named {name!r}. Rename one.")
        return exact[0] if exact else None

    def named(self, name: str, flag: str) -> str:
        """The same, for a name that must be there."""
        if (found := self.find(name)) is None:
            hint = did_you_mean(name, self.names)
            raise InputError(f"{self.title} has no column {name!r} ({flag}).{hint} {self.listing}")
        return found

    def is_pattern(self, name: str) -> bool:
        """Whether this stands for several columns, as `lab_*` does."""
        return bool({*name} & {*"*?"}) and name not in self.keys

    def several(self, names: Iterable[str], flag: str, taken: Collection[str] = ()) -> list[str]:
        """The columns that names and patterns mean. A pattern passes over those `taken`."""
        names = [name for name in names if name]
        plain = {name: self.named(name, flag) for name in names if not self.is_pattern(name)}
        found, passed = [], {*taken, *self.unnamed, *plain.values()}
        for name in names:
            found += [plain[name]] if name in plain else self._matching(name, flag, passed)
            passed.update(found)
        return found

    def _matching(self, pattern: str, flag: str, taken: Collection[str]) -> list[str]:
        free = [name for name in self.names if name not in taken]
        for spelt in (str, str.casefold):
            literal = spelt(pattern).replace("[", "[[]")
            if found := [name for name in free if fnmatch.fnmatchcase(spelt(name), literal)]:
                following = {self.successor(name) for name in found}
                found = [self.named(name, flag) for name in found if name not in following]
                return sorted(found, key=_natural) if numbered(found) else found
        raise InputError(
            f"{self.title} has no free column like {pattern!r} ({flag}). {self.listing}"
        )

    def conventional(self, role: str, taken: Collection[str] = ()) -> tuple[str, ...]:
        """The columns whose names give them this role."""
        free = {name: found for name, found in self.keys.items() if name not in taken}
        for stem in CONVENTIONS[role].split():
            if alike := [name for name in self._alike.get(stem, []) if name in free]:
                return (self.named(alike[0] if len(alike) == 1 else stem, role),)
            if role in SEVERAL:
                # A word after the stem makes a part of the observation, but `action_prob` is none.
                part = r"_?\d+|_.+" if role != "action" and len(stem) > 1 else r"_?\d+"
                parts = [name for name in free if re.fullmatch(f"{stem}({part})", free[name])]
                following = {self.successor(name) for name in parts}
                if parts := [self.named(name, role) for name in parts if name not in following]:
                    return tuple(sorted(parts, key=_natural))
        return ()

    def successor(self, name: str) -> str | None:
        """The column that holds this one's next value."""
        own = key(name)
        candidates = [pattern.format(own) for pattern in SUCCESSORS]
        if own in CONVENTIONS["obs"].split():
            candidates += [f"new_{own}", f"{own}_new", f"{own}_after"]
        for now, later in TENSES:
            if own.endswith(now):
                candidates.append(own.removesuffix(now) + later)
        if re.fullmatch(r"s(_?\d+)?", own):
            candidates += [f"sp{own[1:]}", f"ns{own[1:]}"]
        alike = [each for candidate in candidates for each in self._alike.get(key(candidate), [])]
        if len(twins := self._alike.get(own, [])) > 1 and len({*map(str.strip, twins)}) > 1:
            # Beside `T` and `t`, only its spelling says whose next value a column holds.
            return next((each for each in alike if _holds(each, name, twins)), None)
        return next(filter(None, map(self.find, candidates)), None)

    def twin(self, name: str, taken: Collection[str]) -> str | None:
        """A free column that may hold this one's next value."""
        alike = (each for form in TWINS for each in self._alike.get(form.format(key(name)), []))
        free = (each for each in alike if each not in taken and each.lower() != name.lower())
        return next(free, None)

    @property
    def listing(self) -> str:
        """A sentence with the names."""
        shown = ", ".join(repr(name[:40]) for name in self.names[:20])
        return f"Its columns are {shown}{', ...' if len(self.names) > 20 else ''}."


def _natural(name: str) -> list[str]:
    return natural(key(name))


def _holds(successor: str, name: str, twins: Sequence[str]) -> bool:
    """Whether this is the next value of `name`, and not of a twin whose letter is in "next"."""
    rest = re.sub(r"(?i)^(next|new)|(next|prime|new|after)$", "", successor)
    return name in rest and not any(twin in rest for twin in twins if twin != name)
