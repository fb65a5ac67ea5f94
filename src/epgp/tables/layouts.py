"""What a header says about its times: their layout, and their zone."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from itertools import accumulate, pairwise
from zoneinfo import ZoneInfo, available_timezones

from epgp.tables.units import conversion

_OFFSET = re.compile(r"(?i)(?:Z|UTC|GMT)?\s*(?:([-+−])\s*(\d\d?)(?::?([0-5]\d))?)?")
_WORD = re.compile(r"(?i)(?:UTC|GMT)\s*[-+−]\s*[\d:]+|[^\s,;()\[\]]+")
_LAYOUT = re.compile(r"(?i)YY|H:?MM|M:SS")
# A part of a layout, or a word that says no more than that the cells are dates.
_NO_ZONE = re.compile(
    r"(?i)(?!.*[-+−]\d)(?:.*(?:YY|H:?MM|M:SS|\bMM\b).*|[YMDHS\W\d]+)|[AP]M|AM/PM|TT"
    r"|ISO(?:-?8601)?|TS|(?:DATES?|TIME|STAMP|/)+"
)
_zone_names = cache(available_timezones)


def zone_of(text: str) -> tzinfo | None:
    """The zone of `UTC+02:00`, `-0500`, or a name in the time zone database such as
    `Europe/Berlin`."""
    if not (found := _OFFSET.fullmatch(text)):
        return ZoneInfo(text) if text in _zone_names() else None
    offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
    if offset > timedelta(hours=14):
        return None
    return timezone(offset if found[1] == "+" else -offset) if offset else UTC


def stated_zone(unit: str) -> tzinfo | None:
    """The time zone in a header's unit, if any. An offset wins over a name beside it, as in `CET
    (UTC+1)`."""
    # The −1 of `m s -1` is a power.
    words = (word for word in _WORD.findall(unit) if not re.fullmatch(r"[-−]\d", word))
    zones = [zone for word in words if (zone := zone_of(word))]
    return min(zones, key=lambda zone: zone is UTC or isinstance(zone, ZoneInfo), default=None)


def stated_layout(unit: str) -> list[str]:
    """The runs of letters in a layout such as `DD/MM/YYYY hh:mm`; none for any other unit."""
    text = " ".join(word for word in _WORD.findall(unit) if _NO_ZONE.fullmatch(word)).upper()
    text = re.sub(r"ISO|\bTS\b|DATES?|TIME|STAMP", "", text)
    return re.findall(r"Y+|(?<![AP])M+|D+|H+|S+", text) if _LAYOUT.search(text) else []


def describes_times(unit: str) -> bool:
    return bool(stated_layout(unit) or stated_zone(unit))


def is_understood(unit: str) -> bool:
    """Whether the unit of a column of dates is a layout or a unit of time, and so cannot be a zone
    that was not recognised."""
    return all(map(_NO_ZONE.fullmatch, _WORD.findall(unit))) or bool(conversion(unit, "s"))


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
