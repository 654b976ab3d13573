"""Finds which column plays which role, from the user's flags and from conventional headers."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence

from zoo_core import InputError
from zoo_core.columns import Columns
from zoo_core.spaces import ACTION, OBSERVATION, PREFIX, Encoder, key_names, match_columns
from zoo_data.roles import CONVENTIONS, SEVERAL, Header, key, numbered

DECLINED = ("", ("",))
"""What a flag holds if it gives its role to no column."""
MEANINGS = {"obs": "observation", "reward": "reward (or a --cost)"}


def resolve(
    header: Header, given: Columns, known_obs: Sequence[str] = (), known_parts: Sequence[str] = ()
) -> Columns:
    """`given` with every role filled in and spelt as in the header.

    `known_obs` are the names that declared spaces have for their columns, and `known_parts` those
    for the parts of an action.
    """
    if given.reward and given.cost:
        raise InputError("Give --reward or --cost, not both.")
    # A pattern for the observation takes what the other roles leave.
    patterned = any(map(header.is_pattern, given.obs))
    plain = given.model_copy(update={"obs": [n for n in given.obs if not header.is_pattern(n)]})
    roles = {role: _given(header, plain, role) for role in (*CONVENTIONS, "next_obs")}
    if not given.obs and known_obs:
        roles["obs"] = tuple(find_all(header, known_obs))
    if not given.action and known_parts:
        roles["action"] = tuple(find_all(header, known_parts, "action"))
    gains = (header.conventional(role, roles["obs"]) for role in ("reward", "cost"))
    if given.reward is given.cost is None and all(gains):
        raise InputError(f"{header.title} has a reward and a cost. Choose: --reward or --cost.")
    for role in CONVENTIONS:
        settled = roles["reward"] + roles["cost"] if role in ("reward", "cost") else roles[role]
        if not (settled or getattr(given, role) in DECLINED or (role == "obs" and patterned)):
            # The time may well be a part of the observation too.
            others = [each for each in roles if role != "time" or each != "obs"]
            roles[role] = header.conventional(role, {n for each in others for n in roles[each]})
    if patterned:
        taken = {name for role in roles if role != "obs" for name in roles[role]}
        taken.update(filter(None, map(header.successor, roles["mask"])))
        roles["obs"] = tuple(header.several(given.obs, "--obs", taken))
    for role in ("obs", "action", "reward"):
        if not roles[role] and not (role == "reward" and roles["cost"]):
            known = ", ".join(known_obs[:8])
            wanted = f" The MDP has {known}." if role == "obs" and known_obs else ""
            raise InputError(
                f"{header.title} has no column for the {MEANINGS.get(role, role)}: "
                f"name it with --{role}.{wanted} {header.listing}"
            )
    order = known_order(header, roles["obs"], known_obs, listed=bool(given.obs) and not patterned)
    if len(known_parts) == len(parts := roles["action"]) > 1:
        named = [re.sub(r"^action\.(?!\d)", "", name) for name in parts]
        places = known_order(header, named, known_parts, bool(given.action), "action")
        roles["action"] = tuple(parts[at] for at in places)
    if roles["next_obs"]:
        roles["next_obs"] = _paired(header, roles["obs"], roles["next_obs"])
    for role in ("obs", "next_obs"):
        roles[role] = tuple(roles[role][at] for at in order if roles[role])
    if not (roles["next_obs"] or given.next_obs in DECLINED):
        roles["next_obs"] = _successors(header, roles["obs"])
        if not (roles["next_obs"] or roles["time"]):
            _check_twins(header, roles["obs"], {name for each in roles.values() for name in each})
    [(name, count)] = Counter(roles["obs"] + roles["action"]).most_common(1)
    if count > 1:
        raise InputError(f"The column {name!r} is named twice in --obs and --action.")
    lone = {role: (names or [None])[0] for role, names in roles.items() if role not in SEVERAL}
    types = {role: _given(header, given, role) for role in ("categorical", "numeric")}
    if twice := set(types["categorical"]) & set(types["numeric"]):
        raise InputError(f"The column {twice.pop()!r} cannot be --categorical and --numeric.")
    return given.model_copy(update=roles | lone | types)


def declared_names(encoder: Encoder, header: Header) -> list[str]:
    """The headers that a Dict's keys call for. A vector is one column if the table has it whole."""
    names, found = key_names(encoder), []
    present = {*header.keys.values(), *(key(PREFIX.sub("", n, count=1)) for n in header.names)}
    for leaf, block in encoder.value_layout:
        stem = ".".join(map(str, leaf.path))
        parts = names[block]
        whole = parts and key(stem) in present and key(parts[-1]) not in present
        found += [stem] if whole else parts
    return found


def find_all(header: Header, names: Sequence[str], role: str = "obs") -> list[str]:
    """A column for each of these names, or none at all."""
    # The prefix comes first, since a key such as `step` may also be the header of another role.
    for prefix in (f"{role}_", ""):
        found = [header.find(prefix + name) or header.find(f"{prefix}{name}_0") for name in names]
        if len(set(found) - {None}) == len(names):
            return list(filter(None, found))
    return []


def known_order(
    header: Header, names: Sequence[str], known: Sequence[str], listed: bool, role: str = "obs"
) -> list[int]:
    """Where each of the columns that a policy or an MDP knows lies among `names`.

    Where both have names, only columns that the user `listed` one by one can go by position.
    """
    same, keys = list(range(len(names))), list(map(key, names))
    if len(known) < 2 or (
        len(names) == len(known) and find_all(header, known, role) == list(names)
    ):
        return same
    try:
        order = match_columns(known, names, ACTION if role == "action" else OBSERVATION) or same
    except InputError as error:
        crossed = any(
            key(n) in keys and keys[at : at + 1] != [key(n)] for at, n in enumerate(known)
        )
        if not listed or crossed or len(names) != len(known):
            fix = "" if listed else f", or list the columns in that order with --{role}"
            raise InputError(
                f"{header.title} does not fit the {MEANINGS.get(role, role)}: {error}{fix}."
            ) from None
        pairs = ", ".join(f"{a} for {b}" for a, b in zip(names[:8], known, strict=False))
        header.remarks.append(f"The columns go by position: {pairs}.")
        return same
    renamed = numbered(names) and not {*keys} & {*map(key, known)}
    return same if listed and (len(order) < len(names) or renamed) else order


def _given(header: Header, given: Columns, role: str) -> tuple[str, ...]:
    names, flag = getattr(given, role) or (), "--" + role.replace("_", "-")
    if isinstance(names, str):
        return (header.named(names, flag),)
    return tuple(header.several(names, flag))


def _paired(header: Header, obs: Sequence[str], given: tuple[str, ...]) -> tuple[str, ...]:
    """Next values go to the columns whose names they have, and else by position."""
    if len(given) != len(obs):
        raise InputError(f"--next-obs needs one column for each of {', '.join(obs)}.")
    found = []
    for name in obs:
        options = (header.successor(name), header.twin(name, obs), name)
        found.append(next((each for each in options if each in given), None))
    rest = (name for name in given if name not in found)
    paired = tuple(each or next(rest, "") for each in found)
    return paired if sorted(paired) == sorted(given) else given


def _successors(header: Header, obs: Sequence[str]) -> tuple[str, ...]:
    found = tuple(filter(None, map(header.successor, obs)))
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
