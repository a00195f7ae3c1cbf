"""Tables as CSV text that is safe to open in a spreadsheet."""

import re

import pandas as pd


def format_csv(frame: pd.DataFrame) -> str:
    """CSV in which a spreadsheet reads no column name or value as a formula."""
    frame = frame.rename(columns=_escape_formula)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        escaped = {value: _escape_formula(value) for value in frame[name].unique()}
        frame[name] = frame[name].map(escaped)
    return frame.to_csv(index=False, lineterminator="\n")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
