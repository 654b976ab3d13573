"""Finds which column plays which role, from the user's flags and from conventional headers."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from zoo_core.columns import Columns
from zoo_core.errors import InputError, did_you_mean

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
DECLINED = ("", ("",))
"""What a flag holds if it gives its role to no column."""
MEANINGS = {"obs": "observation", "reward": "reward (or a --cost)"}


def key(name: str) -> str:
    """A name without the case, spaces and brackets that people vary."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.\-\[\]]+", "_", folded).strip("_")


def has_role(name: str) -> bool:
    """Whether this is a conventional header."""
    return key(name).removeprefix("next_") in " ".join(CONVENTIONS.values()).split()


def numbered(names: Sequence[str]) -> bool:
    """Whether these are the parts of one vector, such as `obs_0` and `obs_1`."""
    stems = {re.sub(r"_?\d+$", "#", key(name)) for name in names}
    return len(stems) == 1 and stems.pop().endswith("#")


class Header:
    """The names of a table's columns."""

    def __init__(self, title: str, names: Sequence[str]) -> None:
        self.title = title
        self.names = list(names)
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

    def conventional(self, role: str, taken: Collection[str] = ()) -> tuple[str, ...]:
        """The columns whose names give them this role."""
        free = {name: found for name, found in self.keys.items() if name not in taken}
        for stem in CONVENTIONS[role].split():
            if stem in free.values():
                return (self.named(stem, role),)
            if role in SEVERAL:
                # A word after the stem makes a part of the observation, but `action_prob` is none.
                part = r"_?\d+|_.+" if role == "obs" and len(stem) > 1 else r"_?\d+"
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
        return next(filter(None, map(self.find, candidates)), None)

    def twin(self, name: str, taken: Collection[str]) -> str | None:
        """A free column that may hold this one's next value."""
        alike = (each for form in TWINS for each in self._alike.get(form.format(key(name)), []))
        return next((each for each in alike if each not in taken), None)

    @property
    def listing(self) -> str:
        """A sentence with the names."""
        shown = ", ".join(repr(name[:40]) for name in self.names[:20])
        return f"Its columns are {shown}{', ...' if len(self.names) > 20 else ''}."


def resolve(header: Header, given: Columns, known_obs: Sequence[str] = ()) -> Columns:
    """`given` with every role filled in and spelt as in the header.

    `known_obs` are the names that declared spaces have for their columns.
    """
    if given.reward and given.cost:
        raise InputError("Give --reward or --cost, not both.")
    roles = {role: _given(header, given, role) for role in (*CONVENTIONS, "next_obs")}
    if not roles["obs"] and known_obs and all(map(header.find, known_obs)):
        roles["obs"] = tuple(header.named(name, "--obs") for name in known_obs)
    if given.reward is given.cost is None and all(map(header.conventional, ("reward", "cost"))):
        raise InputError(f"{header.title} has a reward and a cost. Choose: --reward or --cost.")
    for role in CONVENTIONS:
        settled = roles["reward"] + roles["cost"] if role in ("reward", "cost") else roles[role]
        if not settled and getattr(given, role) not in DECLINED:
            # The time may well be a part of the observation too.
            others = [each for each in roles if role != "time" or each != "obs"]
            roles[role] = header.conventional(role, {n for each in others for n in roles[each]})
    for role in ("obs", "action", "reward"):
        if not roles[role] and not (role == "reward" and roles["cost"]):
            raise InputError(
                f"{header.title} has no column for the {MEANINGS.get(role, role)}: "
                f"name it with --{role}. {header.listing}"
            )
    if given.next_obs not in DECLINED:
        roles["next_obs"] = _successors(header, roles["obs"], roles["next_obs"])
        if not (roles["next_obs"] or roles["time"]):
            _check_twins(header, roles["obs"], {name for each in roles.values() for name in each})
    order = known_order(roles["obs"], known_obs)
    for role in ("obs", "next_obs"):
        roles[role] = tuple(roles[role][at] for at in order if roles[role])
    [(name, count)] = Counter(roles["obs"] + roles["action"]).most_common(1)
    if count > 1:
        raise InputError(f"The column {name!r} is named twice in --obs and --action.")
    lone = {role: (names or [None])[0] for role, names in roles.items() if role not in SEVERAL}
    types = {role: _given(header, given, role) for role in ("categorical", "numeric")}
    if both := set(types["categorical"]) & set(types["numeric"]):
        raise InputError(f"The column {both.pop()!r} cannot be --categorical and --numeric.")
    return given.model_copy(update=roles | lone | types)


def known_order(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Columns go by name if they have the names that a policy knows, and else by position."""
    keys = list(map(key, names))
    if sorted(keys) != sorted(map(key, known)) or len(set(keys)) < len(keys):
        return list(range(len(names)))
    return [keys.index(key(name)) for name in known]


def _given(header: Header, given: Columns, role: str) -> tuple[str, ...]:
    names = getattr(given, role) or ()
    flag = "--" + role.replace("_", "-")
    names = [names] if isinstance(names, str) else names
    return tuple(header.named(name, flag) for name in names if name)


def _successors(header: Header, obs: Sequence[str], given: tuple[str, ...]) -> tuple[str, ...]:
    if given and len(given) != len(obs):
        raise InputError(f"--next-obs needs one column for each of {', '.join(obs)}.")
    found = given or tuple(filter(None, map(header.successor, obs)))
    if 0 < len(found) < len(obs):
        lacking = next(name for name in obs if header.successor(name) is None)
        raise InputError(
            f"{header.title} has {found[0]!r}, and no next value of {lacking!r}. Name one for "
            "each column with --next-obs; a column that does not change is its own next value."
        )
    return found


def _check_twins(header: Header, obs: Sequence[str], taken: Collection[str]) -> None:
    """Shuffled transitions, taken for time steps, would each get a stranger's successor."""
    twins = [twin for name in obs if (twin := header.twin(name, taken))]
    if len(twins) == len(obs):
        raise InputError(
            f"{header.title}: {twins[0]!r} may be the next value of {obs[0]!r}. If so, give "
            f"--next-obs {shlex.quote(','.join(twins))}. If the next row holds that value, give "
            "--next-obs ''."
        )


def _natural(name: str) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", key(name))]
