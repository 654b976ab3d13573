"""Values and settings as they are typed on a command line."""

import datetime
import json
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from zoo_core.errors import InputError
from zoo_core.settings import Settings, plain


def parse_value(text: str) -> Any:
    """Read `text` as a TOML value, or else keep it as text. Nothing is evaluated."""
    source = text.lower() if text in ("True", "False") else text
    try:
        parsed = tomllib.loads(f"value = {source}")
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
    dated = isinstance(parsed["value"], datetime.date | datetime.time)
    return text if dated or len(parsed) > 1 else parsed["value"]


def parse_pairs(pairs: Iterable[str], flag: str) -> list[tuple[str, Any]]:
    """The key and value of each `KEY=VALUE` in `pairs`. Errors name the option `flag`."""
    parsed = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        parsed.append((key.strip().replace("-", "_"), parse_value(value.strip())))
    return parsed


def settings_of(settings: Settings, prefix: str = "") -> Iterator[dict[str, Any]]:
    """The name, value and description of each setting, nested ones as `outer.inner`."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, Settings):
            kind = plain(getattr(value, "kind", None))
            yield {"name": prefix + name, "default": kind, "description": field.description}
            yield from settings_of(value, f"{prefix}{name}.")
        else:
            yield {"name": prefix + name, "default": plain(value), "description": field.description}


def as_typed(value: Any) -> str:
    """A value as `--set` takes it."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
