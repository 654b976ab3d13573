"""Settings that may change as the budget is spent, such as step sizes."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeAlias

import pydantic

from zoo_core.errors import InputError, did_you_mean
from zoo_core.settings import Settings, setting
from zoo_core.storage.code import IN_MEMORY, load_code, name_of, names_code

__all__ = ["Schedule", "Scheduled", "ScheduledShare"]

SHAPES: dict[str, Callable[[float, float, float], float]] = {
    "linear": lambda start, end, t: end + (start - end) * (1 - t),
    "cosine": lambda start, end, t: end + (start - end) * (1 + math.cos(math.pi * t)) / 2,
    "exponential": lambda start, end, t: start * (end / start) ** t,
}
NUMBER = re.compile(r"[-+.\de]+")
NUMBERS = ("start", "end", "until")
FORMS = "A schedule is SHAPE:START:END, as in linear:0.001:0, or path.py:function"


class Schedule(Settings):
    """A value that goes from `start` to `end` along a shape, or that a function gives.

    As text it is `KIND:START:END` or `KIND:START:END:UNTIL`. A function gets the share of the
    budget that remains, from 1 down to 0.
    """

    kind: Any = setting("linear", "linear, cosine, exponential, a function, or path.py:name")
    start: float | None = setting(None, "The first value", ge=0)
    end: float = setting(0.0, "The last value", ge=0)
    until: float = setting(1.0, "The share of the budget at which it reaches `end`", gt=0, le=1)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _read_text(cls, given: Any, build: Callable[[Any], Self]) -> Self:
        values = {"kind": given} if isinstance(given, str) or callable(given) else given
        if isinstance(values, Mapping) and isinstance(text := values.get("kind"), str):
            shape, *numbers = text.split(":")
            if shape in SHAPES and len(numbers) <= len(NUMBERS):
                values = {**dict(zip(NUMBERS, numbers, strict=False)), **values, "kind": shape}
            elif not (names_code(text) or text.startswith(IN_MEMORY)):
                hint = "" if shape in SHAPES else did_you_mean(shape, SHAPES)
                raise ValueError(f"{text!r} is no number and no schedule. {FORMS}.{hint}")
        return build(values)

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (isinstance(self.kind, str) or callable(self.kind)):
            raise ValueError(f"{self.kind!r} is no kind of schedule. {FORMS}.")
        if self.function is not None:
            if (self.start, self.end, self.until) != (None, 0, 1):
                raise ValueError("a function takes no start, end or until")
        elif self.start is None:
            raise ValueError(f"the schedule has no start. {FORMS}.")
        elif self.kind == "exponential" and not (self.start and self.end):
            raise ValueError("an exponential schedule needs a start and an end above 0")
        elif not (self.start or self.end):
            raise ValueError("the schedule is 0 throughout")
        return self

    @property
    def function(self) -> str | Callable[..., Any] | None:
        """The user's function or its name, unless this is a shape."""
        return None if isinstance(self.kind, str) and self.kind in SHAPES else self.kind

    def at(self, progress: float) -> float:
        """The value once the share `progress` of the budget is spent."""
        if self.function is None:
            assert self.start is not None
            return SHAPES[self.kind](self.start, self.end, min(progress / self.until, 1.0))
        function, remaining = self._loaded, 1 - progress
        about = f"The schedule {name_of(self.kind).removeprefix(IN_MEMORY)}, given {remaining:g},"
        try:
            value = float(function(remaining))
        except Exception as error:
            raise InputError(f"{about} raised {type(error).__name__}: {error}") from error
        if not 0 <= value < math.inf:
            raise InputError(f"{about} gave {value:g}: it should be finite and at least 0.")
        return value

    @functools.cached_property
    def _loaded(self) -> Callable[..., Any]:
        """Late, since reading a run's settings must not import its code."""
        return load_code(self.kind)


@functools.cache
def _number(most: float | None) -> pydantic.TypeAdapter[float]:
    limits = pydantic.Field(gt=0, le=most, allow_inf_nan=False)
    return pydantic.TypeAdapter(Annotated[float, limits])


def _read(value: Any, most: float | None) -> float | Schedule:
    text = isinstance(value, str) and not NUMBER.fullmatch(value)
    if not (text or isinstance(value, Mapping | Schedule) or callable(value)):
        return _number(most).validate_python(value)
    schedule = Schedule.model_validate(value)
    if most is not None and max(schedule.start or 0, schedule.end) > most:
        raise ValueError(f"the schedule should stay at or below {most:g}")
    return schedule


def _read_positive(value: Any) -> float | Schedule:
    return _read(value, None)


def _read_share(value: Any) -> float | Schedule:
    return _read(value, 1)


Scheduled: TypeAlias = Annotated[float | Schedule, pydantic.PlainValidator(_read_positive)]
"""The type of a setting that is a positive number or a schedule. `Learner.scheduled` reads it."""
ScheduledShare: TypeAlias = Annotated[float | Schedule, pydantic.PlainValidator(_read_share)]
"""The same, where the number is at most 1."""


def schedules_in(settings: Settings) -> dict[str, Schedule]:
    """The settings that were given a schedule, by name."""
    return {name: value for name, value in settings if isinstance(value, Schedule)}


def value_of(settings: Settings, name: str, progress: float) -> float:
    """A schedule's value. A function's is checked here, as a number's was when it was read."""
    schedule: Schedule = getattr(settings, name)
    value = schedule.at(progress)
    if schedule.function is not None and value > 1:
        try:
            _field_type(type(settings), name).validate_python(value)
        except pydantic.ValidationError:
            raise InputError(f"The schedule of {name} gave {value:g}: the most is 1.") from None
    return value


@functools.cache
def _field_type(owner: type[Settings], name: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(owner.model_fields[name].rebuild_annotation())
