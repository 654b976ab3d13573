"""How a user says which column of a log is which. Each field is also a command-line flag."""

import io
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from zoo_core.settings import Settings, setting

__all__ = ["Columns"]


def _split(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _text(value: str | float | None) -> str | None:
    return None if value is None else str(value)


def _codec(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(f"Python knows no text encoding {name!r}. Excel's is cp1252") from None
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]


class Columns(Settings):
    """The roles of a log's columns. Conventional headers need none of these."""

    obs: Names = setting((), "Columns of the observation, or a pattern such as 'lab_*'")
    next_obs: Names = setting((), "Columns of the next observation, if a row is a transition")
    action: Names = setting((), "Column of the action, or columns of a real vector")
    reward: str | None = setting(None, "Column of the reward")
    cost: str | None = setting(None, "Column of a cost, which is a negative reward")
    episode: str | None = setting(None, "Column that says which episode a row belongs to")
    time: str | None = setting(None, "Column that orders the rows of an episode; '' for none")
    terminated: str | None = setting(None, "Column that marks the true end of an episode")
    truncated: str | None = setting(None, "Column that marks where only the record stops")
    propensity: Annotated[str | float | None, AfterValidator(_text)] = setting(
        None, "Column of the logged action's probability; or that number, or uniform"
    )
    mask: Names = setting((), "Columns that say which actions were allowed, one for each")
    ends: Literal["truncated", "terminated"] | None = setting(
        None,
        "What an episode's last row is where no column says: truncated (default) or terminated",
        title="HOW",
    )
    time_limit: int | None = setting(
        None,
        "Episodes of this many steps are truncated, whatever marks them; 0 for none",
        ge=0,
        title="N",
    )
    gaps: Literal["split", "keep"] | None = setting(
        None,
        "At a gap in the times: split or keep the episode (default: split if evenly spaced)",
        title="HOW",
    )
    pieces: Literal["together", "apart"] | None = setting(
        None,
        "Hold out and count the pieces of a split episode together (default) or apart",
        title="HOW",
    )
    categorical: Names = setting((), "Columns to read as labels, whatever they look like")
    numeric: Names = setting((), "Columns to read as numbers, whatever they look like")
    dates: Literal["refuse", "labels"] | None = setting(
        None, "Dates among the observations: refuse (default), or read as labels", title="HOW"
    )
    decimal: Literal[".", ","] | None = setting(
        None, "The decimal mark, where the numbers leave it open", title="MARK"
    )
    encoding: Annotated[str, AfterValidator(_codec)] = setting(
        "utf-8", "The encoding of a text file, such as cp1252 (default: utf-8)", title="NAME"
    )
    sheet: str | None = setting(None, "The sheet of a workbook that has several", title="NAME")
    time_format: str | None = setting(
        None, "How dates in the time column are written, in strptime's codes", title="FORMAT"
    )
