"""Typed, validated, described settings."""

import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic

from zoo_core.errors import InputError, did_you_mean
from zoo_core.storage.code import name_of

__all__ = ["Range", "Settings", "overlay", "plain", "setting", "validate"]

Model = TypeVar("Model", bound="Settings")
NUMBERS = re.compile(r"\(? *[-+.\d][-+.\de, ]*\)?")


@dataclass(frozen=True)
class Range:
    """The values of a number that `zoo tune` tries."""

    low: float
    high: float
    log: bool = False


def setting(
    default: Any, description: str, *, search: Range | Sequence[Any] | None = None, **limits: Any
) -> Any:
    """A field of `Settings`. `limits` are pydantic's (`gt`, `le`); `search` is for `zoo tune`."""
    extra: Any = {"search": search}
    return pydantic.Field(default, description=description, json_schema_extra=extra, **limits)


class Settings(pydantic.BaseModel):
    """Frozen settings. A nested one with a `kind` field may be given as just that kind."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, values: Any) -> Any:
        if "kind" in cls.model_fields and (isinstance(values, str) or callable(values)):
            values = {"kind": values}
        if not isinstance(values, Mapping):
            return values
        for name in values:
            if name not in cls.model_fields:
                raise ValueError(f"unknown name {name!r}.{did_you_mean(name, cls.model_fields)}")
        return {name: _tidy(v, cls.model_fields[name], name) for name, v in values.items()}

    @classmethod
    def search_space(cls) -> dict[str, Range | Sequence[Any]]:
        """The range or the choices of each setting that declares them."""
        extras: dict[str, Any] = {n: f.json_schema_extra or {} for n, f in cls.model_fields.items()}
        return {name: extra["search"] for name, extra in extras.items() if extra.get("search")}

    @classmethod
    def defaults_for(cls, spaces: Any) -> dict[str, Any]:
        """The defaults that differ in these `spaces`. Presets and the user override them."""
        return {}

    def as_first_released(self, spaces: Any) -> typing.Self:
        """For resuming a run of format 1 in these `spaces`, where a default has changed since."""
        return self

    @property
    def maximises_mean(self) -> bool:
        """False for another aim, such as low risk. The diagnosis then ignores the mean return."""
        return True

    def plain(self) -> dict[str, Any]:
        """The values as JSON types, with code replaced by its name."""
        return {name: plain(getattr(self, name)) for name in type(self).model_fields}


def _tidy(value: Any, field: pydantic.fields.FieldInfo, name: str) -> Any:
    options = list(_alternatives(field.annotation))
    optional = type(None) in options or field.default is None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and value.lower() == "none" and optional:
        return None
    if isinstance(value, bool) and bool not in options and (int in options or float in options):
        raise ValueError(f"{name} needs a number, not {str(value).lower()}")
    listed = {typing.get_args(each)[0] for each in options if typing.get_origin(each) is tuple}
    if listed and str not in listed and int not in options and float not in options:
        # `hidden=64` and `hidden=64,64` are how people type a list.
        if isinstance(value, int | float):
            return [value]
        if isinstance(value, str) and NUMBERS.fullmatch(value):
            return value.strip("(), ").split(",")
    return value


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        for each in inner[:1] if origin is typing.Annotated else inner:
            yield from _alternatives(each)
    else:
        yield annotation


def plain(value: Any) -> Any:
    """A setting's value as JSON types."""
    if isinstance(value, Settings):
        return value.plain()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else name_of(value)


def validate(model: type[Model], values: Mapping[str, Any], what: str) -> Model:
    """Build settings, or raise one message that names each bad value."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        problems = dict.fromkeys(map(_explain, error.errors()))
        raise InputError(f"Bad {what}: {'; '.join(problems)}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(step) for step in problem["loc"] if "[" not in str(step))
    if problem["type"] == "value_error":
        return f"{place}{': ' if place else ''}{problem['ctx']['error']}"
    complaint = problem["msg"].removeprefix("Input ")
    return f"{place} is {problem['input']!r}: it {complaint[0].lower()}{complaint[1:]}"


def overlay(base: Any, layer: Any) -> Any:
    """`layer` over `base`. Tables merge key by key, unless the layer names another `kind`."""
    if isinstance(layer, Settings):
        kind = {name: value for name, value in layer if name == "kind"}
        return layer.model_dump(exclude_unset=True) | kind
    if isinstance(layer, str) and isinstance(base, Mapping) and base.get("kind") == layer:
        return base
    if not isinstance(layer, Mapping):
        return layer
    if isinstance(base, str) or callable(base):
        base = {"kind": base}
    if not isinstance(base, Mapping) or layer.get("kind", base.get("kind")) != base.get("kind"):
        base = {}
    merged = dict(base)
    for key, value in layer.items():
        head, dot, rest = key.partition(".")
        merged[head] = overlay(merged.get(head), {rest: value} if dot else value)
    return merged
