"""Numbers as spreadsheets spell them. Each function raises ValueError with the reason."""

from __future__ import annotations

import re

_WHOLE = re.compile(
    # U+FFFD is what a code page's no-break space or apostrophe is read as.
    r"\+?(?P<digits>\d+|[1-9]\d{0,2}(?P<mark>[,.'\u2019\ufffd\s])\d{3}(?:(?P=mark)\d{3})*)"
    # Three decimals are left out: they look like thousands.
    r"(?P<decimals>(?!(?P=mark))[.,](?:0{1,2}|0{4,}))?"
)
_SCIENTIFIC = re.compile(r"\+?(\d+)(?:[.,](\d*))?e\+?(\d{1,3})", re.IGNORECASE)
_SECONDS = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e-\d+|e\+?\d\d?)?", re.IGNORECASE)
# Spreadsheets delimit with semicolons where the comma is the decimal mark.
_THOUSANDS_MARK = {",": ",", ";": "."}
_MOST_DIGITS = 20
_FIX = "Format the column as a plain number, and save it again from the original trace."


def whole_number(text: str, column: str, delimiter: str) -> int:
    """Read a size or an id, from a file whose cells `delimiter` separates."""
    digits = text if text.isdecimal() else _ungroup(text, column, delimiter)
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"{column} has {len(digits)} digits, which is more than 64 bits hold.")
    return int(digits)


def _ungroup(text: str, column: str, delimiter: str) -> str:
    if match := _WHOLE.fullmatch(text):
        digits, mark = match["digits"], match["mark"]
        could_be_decimal = mark in (",", ".") and digits.count(mark) == 1 and not match["decimals"]
        if could_be_decimal and mark != _THOUSANDS_MARK.get(delimiter):
            problem = f"{column} is {text!r}, where {mark!r} may mark thousands or decimals."
            raise ValueError(f"{problem} {_FIX}")
        return digits.replace(mark or "", "")
    if not text:
        raise ValueError(f"{column} is missing.")
    if match := _SCIENTIFIC.fullmatch(text):
        units, decimals, exponent = match[1], match[2] or "", int(match[3])
        # Nothing is lost if the digits reach all the way down to the units.
        if len(decimals) >= exponent and not decimals[exponent:].strip("0"):
            return units + decimals[:exponent]
        raise ValueError(f"{column} is {text!r}, which looks rounded by a spreadsheet. {_FIX}")
    raise ValueError(f"{column} is {text[:40]!r}, but must be a whole number, and not negative.")


def seconds(text: str) -> float:
    """Read a time, with a decimal point or a decimal comma."""
    if len(text) > 40 or not _SECONDS.fullmatch(text):
        raise ValueError(f"time is {text[:40]!r}, but must be a number of seconds, such as 0.25.")
    return float(text.replace(",", "."))
