"""Reads limits such as `call=10%`."""

from collections.abc import Iterable, Mapping

from zoo_core import InputError
from zoo_core.errors import did_you_mean
from zoo_core.spaces import Decoder

Limits = str | Iterable[str] | Mapping[object, float | str]


def parse_limits(given: Limits, decoder: Decoder) -> dict[str, float]:
    """The largest share of each action, by its label as text. The result may be given again."""
    if isinstance(given, Mapping):
        pairs = [(str(label), str(share)) for label, share in given.items()]
    else:
        pairs = [_pair(str(text)) for text in ([given] if isinstance(given, str) else given)]
    if pairs and decoder.sort != "discrete":
        raise InputError(f"--limit needs one column of discrete actions, and these are {decoder}.")
    limits: dict[str, float] = {}
    for label, share in pairs:
        if (name := _action(label, action_names(decoder))) in limits:
            raise InputError(f"--limit names {name!r} twice. Give each action one limit.")
        limits[name] = _share(label, share)
    limits = {name: share for name, share in limits.items() if share < 1}
    if limits and len(limits) == decoder.n_actions:
        raise InputError("--limit caps every action. Leave one free, for the other decisions.")
    return limits


def action_names(decoder: Decoder) -> list[str]:
    """The label of each discrete action, as text."""
    return [str(label) for label in decoder.leaf.categories()]


def _pair(text: str) -> tuple[str, str]:
    label, equals, share = text.rpartition("=")
    if not equals:
        raise InputError(f"--limit takes ACTION=SHARE, such as call=10%, not {text!r}.")
    return label, share


def _action(label: str, names: list[str]) -> str:
    for spelling in (str, _loose):
        if len(found := [name for name in names if spelling(name) == spelling(label)]) == 1:
            return found[0]
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    raise InputError(
        f"--limit names {label!r}, and the actions are {listed}.{did_you_mean(label, names)}"
    )


def _loose(label: str) -> object:
    try:
        return float(label)
    except ValueError:
        return label.strip().casefold()


def _share(label: str, text: str) -> float:
    digits = text.strip().removesuffix("%")
    try:
        share = float(digits) / (100 if "%" in text else 1)
    except ValueError:
        share = -1.0
    # A bare 1 could be one decision, one in a hundred or all of them.
    if not 0 <= share <= 1 or (share == 1 and "%" not in text):
        raise InputError(
            f"--limit {label}={text}: give a share of the decisions, such as {label}=10% or "
            f"{label}=0.1."
        )
    return share
