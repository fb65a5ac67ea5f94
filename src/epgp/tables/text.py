"""From the bytes of a text file to its records, and from a record to its cells."""

import bz2
import csv
import gzip
import lzma
import math
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from epgp.errors import DataError, LimitError

BLANKS = r"\s+"
DELIMITERS = ("\t", ";", ",", "|", BLANKS)
MOST_BYTES = 1 << 30
# In the order of preference: nearly all bytes are valid in the last.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A spreadsheet's `#N/A` or `#DIV/0!` in the first cell starts a row, not a comment.
COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|%|/|```)")
STARTS_WITH_NUMBER = re.compile(r"""[\s"',;|]*[-+]?\.?\d""")
_WORD_WITH_UNIT = re.compile(r'"[^"]*"|\S+(?:\s+(?:\([^()]*\)|\[[^\[\]]*\]))?')
_VECTOR = re.compile(r"[(\[]\s*[-+.\d][-+.\deE]*(?:\s+[-+.\d][-+.\deE]*)+\s*[)\]]")
_NO_BRACKETS = str.maketrans("()[]", "    ")


def _only_member(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files. Unpack it, and pass the tables.")
    return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def read_lines(path: Path) -> list[str]:
    opener = OPENERS.get(path.suffix.lower())
    with opener(path) if opener else path.open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise LimitError(f"{path} has more than {MOST_BYTES >> 20} MB of text. Save it as Parquet.")
    valid = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    decoded = min(valid, key=lambda own: _ENCODINGS.index(own.encoding), default=None)
    if decoded is None or "\0" in (text := str(decoded).lstrip("\ufeff").rstrip("\x1a")):
        raise DataError(f"{path} is not a text file. Save the table as CSV, in UTF-8.")
    if not (content_only := text.strip()):
        raise DataError(f"{path} is empty. It needs a header line and a row per measurement.")
    if content_only.startswith("<") and content_only.endswith(">"):
        raise DataError(f"{path} is XML or HTML, not a table of text. Export it as CSV.")
    return re.split(r"\r\n|[\r\n]", text)


def as_records(lines: Sequence[str], delimiter: str) -> list[str]:
    """Each record on its first line, with blanks for the breaks in its quoted cells.

    Its other lines are left empty, so that all keep their numbers. Between blanks, the components
    of a vector in brackets become cells.
    """
    records, mark = list(lines), " " if delimiter == BLANKS else delimiter
    for number, line in enumerate(records):
        if line.count('"') % 2 and not COMMENT.match(line):
            rest = (lines[later] for later in range(number, len(lines)))
            reader = csv.reader(rest, delimiter=mark, skipinitialspace=True, strict=True)
            # A quote that never closes is harmless in a title; among the rows, it is refused later.
            with suppress(csv.Error):
                next(reader)
                own = slice(number, number + reader.line_num)
                records[own] = [" ".join(lines[own]), *[""] * (reader.line_num - 1)]
        elif delimiter == BLANKS and _VECTOR.search(line) and not COMMENT.match(line):
            records[number] = line.translate(_NO_BRACKETS)
    return records


def split(record: str, delimiter: str) -> list[str]:
    if delimiter == BLANKS:
        return [word.strip('"') for word in _WORD_WITH_UNIT.findall(record)]
    cells = next(csv.reader([record], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def split_header(text: str) -> list[str]:
    """Names as the user types them: between commas or semicolons, or else between blanks."""
    return split(text, next((mark for mark in ";," if mark in text), BLANKS))
