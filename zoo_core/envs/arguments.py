"""An MDP's arguments as JSON and TOML can hold them.

They go to the user's own code, with no type to restore them by, so nothing may change on the way:
a tuple that came back as a list would make another environment.
"""

from typing import Any

from zoo_core.storage.code import IN_MEMORY, refuse_in_memory


def record(value: Any) -> Any:
    """Plain values that `revive` turns back, or a mark that only the caller has this one."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None:
        return {"none": True}
    if type(value) is tuple:
        return {"tuple": record(list(value))}
    if type(value) is list:
        return [record(item) for item in value]
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {key: record(item) for key, item in value.items()}
    if type(value) in (str, int, float, bool):
        return value
    return f"{IN_MEMORY}an argument of type {type(value).__name__}"


def revive(value: Any) -> Any:
    """The inverse of `record`. Anything that was not recorded stays as it is."""
    if type(value) is str:
        refuse_in_memory(value)
    if type(value) is list:
        return [revive(item) for item in value]
    if type(value) is not dict:
        return value
    if list(value) == ["tuple"]:
        return tuple(revive(value["tuple"]))
    if list(value) == ["none"]:
        return None
    return {key: revive(item) for key, item in value.items()}
