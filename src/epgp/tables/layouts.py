"""What a header says about its times: their layout, and their zone."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from itertools import accumulate, pairwise
from zoneinfo import ZoneInfo, available_timezones

_OFFSET = re.compile(r"(?:Z|UTC|GMT)?\s*(?:([-+−])(\d\d?)(?::?([0-5]\d))?)?")
_STATED_ZONE = re.compile(r"\b(?:UTC|GMT)(?:\s*[-+−]\d\d?(?::?\d\d)?)?|\b[A-Z][a-z]+/[\w/-]+")
_LAYOUT = re.compile(r"(?i)YY|H:?MM|M:SS")


def zone_of(text: str) -> tzinfo | None:
    """Of `UTC+02:00`, `-0500` or `Europe/Berlin`. Abbreviations such as `CST` name several."""
    if not (found := _OFFSET.fullmatch(text)):
        return ZoneInfo(text) if text in available_timezones() else None
    offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
    if offset > timedelta(hours=14):
        return None
    return timezone(offset if found[1] == "+" else -offset) if offset else UTC


def stated_zone(unit: str) -> tzinfo | None:
    return zone_of(found[0]) if (found := _STATED_ZONE.search(unit)) else None


def stated_layout(unit: str) -> list[str]:
    """The runs of letters in a layout such as `DD/MM/YYYY hh:mm`; none for any other unit."""
    text = _STATED_ZONE.sub("", unit).upper()
    return re.findall(r"Y+|(?<![AP])M+|D+|H+|S+", text) if _LAYOUT.search(text) else []


def describes_times(unit: str) -> bool:
    return bool(stated_layout(unit) or stated_zone(unit))


def spelled_out(digits: str, layout: list[str]) -> str:
    """A time whose digits run together, with separators where the layout has its parts."""
    widths = [4 if run.startswith("YYY") else 2 for run in layout]
    if len(digits) > sum(widths):
        return digits
    digits = digits.zfill(sum(widths))
    parts = [digits[start:end] for start, end in pairwise(accumulate(widths, initial=0))]
    days = 3 * any(run[0] == "Y" for run in layout)
    clock = ":".join(parts[days:]) + ":00" * (len(parts) == days + 1)
    return f"{'/'.join(parts[:days])} {clock}".strip()
