import pandas as pd

from pgjax.storage.csv_tables import format_csv


def test_format_csv_escapes_spreadsheet_formulas():
    frame = pd.DataFrame({"=a": ["=1+1", "-x", None], "n": [-1, 2, 3]})
    assert format_csv(frame) == "'=a,n\n'=1+1,-1\n'-x,2\n,3\n"
