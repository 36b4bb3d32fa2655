import datetime

import numpy as np
import pytest

from bus_core.data.sheets.cells import read_numbers
from bus_core.data.sheets.dates import read_dates
from bus_core.errors import BusError


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-0.25", ""],
        ["1234,5", "-0,25", "#N/A"],
        ["1.234,5", "\u22120,25", "n/a"],
        ["1,234.5", " -0.25 ", "-"],
        ["1\u00a0234,5", "-25%", "NULL"],
        ["1.2345E+3", "-,25", "None"],
    ],
)
def test_the_way_numbers_are_written_changes_nothing(cells):
    np.testing.assert_array_equal(read_numbers(cells, "size"), [1234.5, -0.25, np.nan])


def test_a_comma_that_could_mean_either_is_refused_and_text_is_no_number():
    assert read_numbers(["0,125", "1,250"], "size").tolist() == [0.125, 1.25]
    assert read_numbers(["3", "4a"], "size") is None
    with pytest.raises(BusError, match="size: the comma in '1,250'"):
        read_numbers(["1,250", "7"], "size")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-03-15 14:30:00"],
        ["2024/2/1", "2024-03-15T14:30:00+01:00"],
        ["20240201", "20240315.0"],
        ["01/02/2024", "15/03/2024"],
        ["2/1/24", "3/15/24 2:30 PM"],
        ["01.02.2024", "15.03.24"],
        ["1 Feb 2024", "March 15, 2024"],
        ["45323", "45366.6"],
    ],
)
def test_the_way_dates_are_written_changes_nothing(cells):
    assert read_dates([*cells, "NA"], "date") == [datetime.date(2024, 2, 1), datetime.date(2024, 3, 15), None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' could be 2024-01-02 or 2024-02-01"),
        (["15/03/24"], "could be 2015-03-24 or 2024-03-15"),
        (["15/03/2024", "03/15/2024"], "some dates have the day first"),
        (["2024"], "not a whole date"),
        (["March 2024"], "not a whole date"),
        (["2024-02-30"], "not a whole date"),
    ],
)
def test_an_uncertain_date_is_refused(cells, message):
    with pytest.raises(BusError, match=message):
        read_dates(cells, "date")


def test_no_date_is_read_as_one_in_the_future():
    assert str(read_dates(["31/01/24"], "date")[0]) == "2024-01-31"
