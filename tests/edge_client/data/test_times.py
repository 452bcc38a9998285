from datetime import datetime, timedelta

import numpy as np
import pytest

from edgemapo.edge_client.data.csv.times import Times, steps

DATES = [
    "%Y-%m-%d",
    "%y.%m.%d",
    "%y/%m/%d",
    "%y-%m-%d",
    "%d.%m.%y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%m.%d.%y",
    "%d-%b-%y",
    "%y-%b-%d",
]


def pauses(times, spelling):
    cells = [time.strftime(spelling) for time in times]
    reader = Times(cells[:500])
    return steps(np.array([reader.moment(cell) for cell in cells])).tolist()


@pytest.mark.parametrize("year", [2009, 2023])
@pytest.mark.parametrize("date", [*DATES, "%Y%m%d"])
def test_midnight_is_no_gap_in_any_order_of_day_month_and_year(date, year):
    times = [datetime(year, 12, 25) + timedelta(hours=6 * n) for n in range(100)]
    assert pauses(times, date + " %H:%M:%S") == [6 * 3600] * 99


@pytest.mark.parametrize("date", DATES)
@pytest.mark.parametrize(
    "times",
    [
        [datetime(2024, 2, 20) + timedelta(days=n) for n in range(45)],
        [datetime(2024, 2, 27) + timedelta(days=n) for n in range(6)],
        [datetime(2020 + n // 12, 1 + n % 12, 1) for n in range(40)],
    ],
    ids=["days", "a few days", "months"],
)
def test_dates_with_no_time_of_day(date, times):
    assert pauses(times, date) == [step.total_seconds() for step in np.diff(times)]


def test_a_clock_with_dots_is_not_taken_for_a_date():
    times = [datetime(2024, 1, 1, 10, 5, 1) + timedelta(seconds=n) for n in range(90)]
    assert pauses(times, "%H.%M.%S") == [1] * 89
