"""The cells below a header: numbers as people spell them."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from epgp.errors import DataError
from epgp.tables.wanted import Wanted, column_name
from epgp.tables.words import EMPTY

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_COMMA = re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:\.\d{{3}})+),\d+{_EXPONENT}")
_POINT = re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:,\d{{3}})+)\.\d+{_EXPONENT}")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")
_GAP = re.compile(r"(?<=\d)[ '’\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_FORTRAN = re.compile(r"(?<=[\d.])[dD](?=[+-]\d+$)")
_COMPLEX = re.compile(r"\(?[-+.\deE]*\d[ij]\)?")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．＋－", "0123456789.+-")


def tidy(
    body: pd.DataFrame, headers: Sequence[str], wanted: Wanted, semicolons: bool = False
) -> pd.DataFrame:
    """The table with numbers for the text that spells one. Other text is left to be judged.

    Semicolons between the cells suggest that a comma in a number is its decimal mark.
    """
    body = body.set_axis(range(len(headers)), axis="columns").infer_objects()
    labels = [i for i, header in enumerate(headers) if wanted.is_label(header)]
    for i in labels:
        body[i] = body[i].map(lambda own: (own.strip() or None) if isinstance(own, str) else own)
    body = _without_empty_rows(body, wanted)
    cells = {
        i: [_plain(cell) for cell in body[i]]
        for i, kind in enumerate(body.dtypes)
        if kind.kind in "OU" and i not in labels
    }
    spelled = [cell for column in cells.values() for cell in column if isinstance(cell, str)]
    commas = semicolons and any("," in cell and _EITHER.fullmatch(cell) for cell in spelled)
    shown = _decimal_mark(spelled) or ("," if commas else "")
    for i, column in cells.items():
        mark = _decimal_mark([cell for cell in column if isinstance(cell, str)]) or shown
        if not mark and i in wanted.places(headers):
            _refuse_ambiguous(column, headers[i] or column_name(i + 1))
        values = [_number(cell, mark or ".") for cell in column]
        body[i] = pd.Series(values, dtype=object).infer_objects()
        if all(isinstance(value, float | complex) for value in values):
            body[i] = pd.to_numeric(body[i])
    kept = [i for i, name in enumerate(headers) if name or wanted.numbers or body[i].notna().any()]
    names = [headers[i] or column_name(i + 1) for i in kept]
    return _without_empty_rows(body[kept], wanted).set_axis(names, axis="columns")


def _without_empty_rows(body: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    return (body if wanted.counts_rows else body.dropna(how="all")).reset_index(drop=True)


def _plain(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if text.casefold() in EMPTY:
        return float("nan")
    return _FORTRAN.sub("e", _GAP.sub("", text.replace("−", "-")))


def _decimal_mark(texts: Sequence[str]) -> str:
    """The mark that some cell proves; `1,234` and `1.234` prove nothing."""
    for text in texts:
        if grouped := _GROUPED.fullmatch(text):
            return "," if grouped[1] == "." else "."
        if not _EITHER.fullmatch(text):
            if _COMMA.fullmatch(text):
                return ","
            if _POINT.fullmatch(text):
                return "."
    return ""


def _refuse_ambiguous(column: Sequence[Any], header: str) -> None:
    for row, cell in enumerate(column):
        if isinstance(cell, str) and "," in cell and _EITHER.fullmatch(cell):
            raise DataError(
                f"Row {row + 1}, column {header!r} holds {cell!r}, which could be "
                f"{cell.replace(',', '.')} or {cell.replace(',', '')}. Save the table with "
                "decimal points and no thousands separator, or with semicolons between the cells."
            )


def _number(cell: Any, mark: str) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.translate(_FULL_WIDTH)
    if _GROUPED.fullmatch(text):
        text = re.sub("[.,]", "", text)
    elif mark == "," and _COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif mark == "," and _EITHER.fullmatch(text):
        # Beside decimal commas, `1.234` may well be a thousand and more.
        return f"{cell} (beside decimal commas)"
    elif mark == "." and _POINT.fullmatch(text):
        text = text.replace(",", "")
    elif mark == "." and _EITHER.fullmatch(text):
        return f"{cell} (beside decimal points)"
    try:
        return complex(text.replace("i", "j")) if _COMPLEX.fullmatch(text) else float(text)
    except ValueError:
        return cell
