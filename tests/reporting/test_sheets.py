import csv
import io

import pandas as pd
import pytest

from bus_core.utils.safe_csv import write_csv


def written(frame):
    stream = io.StringIO(newline="")
    write_csv(frame, stream)
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@SUM(A1)", "  =1", "\t1"])
@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_formulas_become_text_in_cells_and_headers(text, dtype):
    frame = pd.DataFrame({text: pd.Series([text, "plain", None], dtype=dtype), "n": 1})
    assert [row[0] for row in written(frame)] == [f"'{text}", f"'{text}", "plain", ""]


def test_numbers_stay_numbers():
    frame = pd.DataFrame({"float": [-0.5, 1], "mixed": [-2, "=x"]})
    assert written(frame)[1:] == [["-0.5", "-2"], ["1.0", "'=x"]]


@pytest.mark.parametrize("text", ["a,=1", 'a"b', "a\n=1", "a\r=1", "ü"])
def test_text_cannot_break_out_of_its_cell(text):
    assert written(pd.DataFrame({"name": [text], "n": 1}))[1:] == [[text.replace("\r", "\n"), "1"]]
