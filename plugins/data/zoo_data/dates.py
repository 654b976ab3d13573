"""Dates and times as microseconds since 1970, however they are written."""

import datetime
import functools
import re
import zoneinfo

import numpy as np

from zoo_core.arrays import Array
from zoo_data.cells import literal

HOUR, DAY = 3600e6, 86_400e6
COMMON = (
    *("%Y-%m", "%Y/%m", "%Y.%m", "%m.%Y", "%b %Y"),
    *(day + hour for day in ("%d.%m.%Y", "%d %b %Y") for hour in ("", " %H:%M", " %H:%M:%S")),
)
"""Beside ISO 8601, the forms that are read without a look at the whole column."""
HOURS = ("%H:%M", "%H:%M:%S", "%H:%M:%S %f", "%I %p", "%I:%M %p", "%I:%M:%S %p", "%I:%M:%S %f %p")
PARTS = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%b": "[A-Z]{3}"}
CLEAR = (
    *("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y"),
    *("%m %Y", "%b %Y", "%Y %b", "%Y M %m"),
)
"""Forms with one meaning, with a space for any punctuation."""
ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
"""The ways to read `01/02/03`. A whole column has one of them."""
MONTH = re.compile(r"(0?[1-9]|1[0-2])\.(19|20)\d\d")
"""A date that would pass for a number, and sort by its month."""
TIME_OF_DAY = re.compile(r"(?i)\d\d?(:[^/-]+| ?[ap]\.?m\.?)")
DATE = re.compile(r"(?i)(\d{4}(-\d\d|[- ]?Q\d)|\d\d?([-/.])\d\d?\3\d\d|\d{4}/\d\d?/\d).*")
LOCAL = re.compile(r"(?i)(?!.*:\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$).*[-/ :].*")
"""A written date without a zone."""


def moment_sql(cell: str, time_format: str | None) -> str:
    """Microseconds since 1970, or since midnight, as a DOUBLE; or NULL."""
    cell = f"trim({cell})"
    if time_format is not None:
        if re.fullmatch("(%[dmyYHM])+", time_format):  # As a number, it lost its leading zero.
            digits = len(time_format) + 2 * time_format.count("Y")
            cell = f"CASE WHEN length({cell}) = {digits - 1} THEN '0' || {cell} ELSE {cell} END"
        return f"epoch_us(try_strptime({cell}, {literal(time_format)}))::DOUBLE"
    readings = {
        # Left to itself, DuckDB reads 15/01/24 as a day in the year 15.
        r"^\d{4}[-/]\d+[-/]": f"try_cast({cell} AS TIMESTAMPTZ)",
        r"^\d{4}\D|[. ]\d{4}\b": _parsed(cell, COMMON),
        r"^\d+:[^aApP]*$": f"try_cast({cell} AS TIME)",
    }
    return _first_of(cell, readings)


def spaced_sql(cell: str) -> str:
    """In capitals, with months cut to three letters and one space between any two parts."""
    spaced = f"upper(trim({cell}))"
    for old, new in (
        (r"([AP])\.M\.?$", r"\1M"),
        (r"(\d)([A-Z])", r"\1 \2"),
        (r"([A-Z])(\d)", r"\1 \2"),
        (r"([A-Z]{3})[A-Z]+", r"\1"),
        (r"[-./,\s\x{a0}\x{202f}]+", " "),
        (r"^(Q \d) (\d{4})$", r"\2 \1"),
        (r"^(\d) Q (\d{4})$", r"\2 Q \1"),
    ):
        spaced = f"regexp_replace({spaced}, {literal(old)}, {literal(new)}, 'g')"
    return spaced


def candidates_sql(cell: str, spaced: str) -> list[str]:
    """As `moment_sql` with many more forms, once for each order of day, month and year."""
    year, quarter = (f"split_part({spaced}, ' ', {at})::INT" for at in (1, 3))
    clear = _forms(spaced, CLEAR) | {
        r"^\d{4} Q [1-4]$": f"make_date({year}, 3 * {quarter} - 2, 1)",
        r"^\d{4} W \d\d?$": _parsed(spaced, ("%G W %V",)),
        r"^\d\d?(:[\d: ]+)? [AP]M$": f"{_parsed(spaced, HOURS)}::TIME",
    }
    rest = f"coalesce({moment_sql(cell, None)}, {_first_of(spaced, clear)})"
    return [
        rf"CASE WHEN regexp_matches({spaced}, '^\d\d? \d\d? \d') "
        f"THEN {_first_of(spaced, _forms(spaced, order))} ELSE {rest} END"
        for order in ORDERS
    ]


def from_numbers(times: Array) -> Array | None:
    """The moments that these numbers stand for, as 20240131 and seconds since 1970 do."""
    low, high = times.min(), times.max()
    for per_second in (1, 1e3, 1e6, 1e9):
        if 3e8 * per_second < low and high < 4e9 * per_second:
            return times * (1e6 / per_second)
    if not (low > 1900e4 and high < 2100e4 and (times % 1 == 0).all()):
        return None
    whole = times.astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    if not (_within(month, 1, 12) and _within(day, 1, 31)):
        return None
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    moments: Array = (months.astype("datetime64[D]").astype(np.int64) + day - 1) * DAY
    return moments


def count_periods(times: Array) -> Array:
    """Codes such as 202412 and 2024.4, where the next year's first comes next; else unchanged."""
    for scale, size in ((1, 10), (1, 100), (1, 1000), (10, 10), (100, 100)):
        if (codes := _whole(times, scale, 1900 * size, 2100 * size)) is not None:
            year, period = np.divmod(codes, size)
            for most, in_a_year in ((4, 4), (12, 12), (53, 52), (366, 365)):
                if most < size and _within(period, 1, most):
                    return np.asarray(year * in_a_year + period, np.float64)
    return times


def misordered(times: Array) -> bool:
    """Whether these look like 31012024, 12.2023 or 31.01, which do not sort as numbers."""
    for scale, size, low, high, most in (
        (1, 10_000, 1950, 2050, 3112),
        (10_000, 10_000, 1950, 2050, 12),
        (100, 100, 1, 12, 31),
    ):
        codes = _whole(times, scale, size, (most + 1) * size)
        if codes is not None and _within(codes % size, low, high):
            lead, end = np.divmod(np.unique(codes), size)
            if len(lead) > 2 and (lead.max() > 100 or (np.diff(end) < 0).any()):
                return True
    return False


def clocks_change(moments: Array, skipped: bool) -> Array:
    """Whether each local time is in an hour that some zone has `skipped`, or else repeated."""
    hours, changes = moments // HOUR, np.zeros(len(moments), bool)
    # Since 1980, clocks change around midnight or in the small hours.
    possible = (moments > 3e14) & (moments < 4e15) & ((hours + 1) % 24 < 5)
    if possible.any():
        distinct, at = np.unique(hours[possible], return_inverse=True)
        found = []
        for hour in distinct.tolist():
            first = datetime.datetime.min.replace(year=1970) + datetime.timedelta(hours=hour)
            second = first.replace(fold=1)
            offsets = {(zone.utcoffset(first), zone.utcoffset(second)) for zone in _zones()}
            found.append(any(a != b and (a < b) == skipped for a, b in offsets))  # type: ignore[operator]
        changes[possible] = np.array(found)[at]
    return changes


def clocks_go_back(moments: Array, steps: Array) -> bool:
    """Whether the end of daylight saving explains all these `steps` back, to these `moments`."""
    within = (moments - steps) // HOUR == moments // HOUR
    repeated = (clocks_change(each, skipped=False) for each in np.unique(moments)[:, None])
    return bool(within.all()) and all(repeated)


@functools.cache
def _zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones())]


def _whole(times: Array, scale: int, low: int, high: int) -> Array | None:
    if not (low <= times.min() * scale and times.max() * scale < high):
        return None
    codes = np.rint(times * scale)
    return codes.astype(np.int64) if np.allclose(codes, times * scale, rtol=1e-7) else None


def _within(values: Array, low: int, high: int) -> bool:
    return bool(low <= values.min() and values.max() <= high)


def _forms(cell: str, days: tuple[str, ...]) -> dict[str, str]:
    """By their shapes, since `%Y` would also take two digits."""
    return {
        "^" + " ".join(PARTS.get(part, part) for part in day.split()) + "( |$)": _parsed(
            cell, (day, *(f"{day} {hour}" for hour in HOURS if "%d" in day))
        )
        for day in days
    }


def _parsed(cell: str, formats: tuple[str, ...]) -> str:
    return f"try_strptime({cell}, [{', '.join(map(literal, formats))}])"


def _first_of(cell: str, readings: dict[str, str]) -> str:
    cases = (
        f"CASE WHEN regexp_matches({cell}, '{shape}') THEN epoch_us({reading}) END"
        for shape, reading in readings.items()
    )
    return f"coalesce({', '.join(cases)})::DOUBLE"
