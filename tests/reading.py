"""A table as the library reads it, before any equation gives meaning to its columns."""

from epgp.tables.frames import as_frame
from epgp.tables.headers import match_headers
from epgp.tables.wanted import Wanted


def read_table(source, names=()):
    frame = as_frame(source, Wanted(list(names)))[0]
    headers = [str(column).strip() for column in frame.columns]
    return frame.set_axis(match_headers(headers, list(names)), axis="columns")
