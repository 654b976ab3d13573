"""Checks the arguments of a problem against their annotations."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeAlias

from pydantic import Field, create_model

from zoo_core import Settings
from zoo_core.settings import validate

MOST_STATES = 10**7

Probability: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Amount: TypeAlias = Annotated[float, Field(ge=0, le=1e12)]
Count: TypeAlias = Annotated[int, Field(ge=1, le=MOST_STATES)]
Natural: TypeAlias = Annotated[int, Field(ge=0)]
Arguments = ParamSpec("Arguments")


def checked(constructor: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Gives an `__init__` the conversions and the error messages that settings have."""
    signature = inspect.signature(constructor)
    _, *parameters = signature.parameters.values()
    fields: dict[str, Any] = {each.name: (each.annotation, each.default) for each in parameters}
    model = create_model("Arguments", __base__=Settings, **fields)

    @functools.wraps(constructor)
    def construct(*positional: Arguments.args, **named: Arguments.kwargs) -> None:
        call = signature.bind(*positional, **named)
        given = {name: value for name, value in call.arguments.items() if name in fields}
        call.arguments.update(validate(model, given, "MDP argument"))
        constructor(*call.args, **call.kwargs)

    return construct
