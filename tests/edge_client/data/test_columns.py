"""Which cell of a line becomes which feature."""

import numpy as np
import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data.csv.columns import choose_columns
from edgemapo.edge_client.data.source import read_table

READINGS = [(20 + n * 7 % 11 + 0.5, 60 - n * 5 % 13 + 0.25) for n in range(30)]


def write(folder, header, line, name="log.csv"):
    """In `line`, `n` counts from 1, and `a` and `b` are readings."""
    lines = [line.format(n=n, a=a, b=b, s=n / 2, ms=n * 50 + n % 3) for n, (a, b) in enumerate(READINGS, 1)]
    (path := folder / name).write_text("\n".join([header, *lines, ""]))
    return str(path)


def read(path, columns):
    """Each row's features, and then its target."""
    table = read_table(path, Rows((len(columns.features),), columns=columns))
    rows = np.arange(len(table.x))
    return list(map(tuple, np.column_stack([table.x[rows], table.y[rows]]).tolist()))


@pytest.mark.parametrize(
    ("header", "line", "label"),
    [
        ('"#","temp","rh","note"', "{n},{a},{b},x", 3),
        ("#\ttemp\trh", "{n}\t{a}\t{b}", 3),
        (",temp,rh,note", "{n},{a},{b},x", 3),
        ("temp,,rh,note", "{a},,{b},x", 3),
        ("# temp,rh", "{a},{b}", 2),
        ("# temp rh", "{a} {b}", 2),
        ('"temp","rh"', '"{n}",{a},{b}', 2),
        ("temp,rh;", "{a},{b};", "rh"),
        ("", "sit,{a},{b};", 3),
        ("temp,rh", "{a},{b},", "rh"),
        ("sample,temp,rh", "{n},{a},{b},", "rh"),
        ('"temp","rh","note"', '"{n}",{a},{b},', "rh"),
        ('"date","temp","rh","note"', '"1{n:02}","2024-03-01 10:00:{n:02}",{a},{b},', "rh"),
        ("date,temp,rh,note", "{n},2024-03-01 10:00:{n:02},{a},{b},", "rh"),
        ('"id","temp","rh","note"', '"{n}",{ms},{a},{b},', "rh"),
        ("time,temp,rh", "{n},{a},{b},", "rh"),
        ("Tag,temp,rh", "45352.{n:02},{a},{b}", "rh"),
        ('"temp";"rh";"note";"more"', '"{n}";{a};{b};;', "rh"),
        ("ROW_ID,RECORD,seconds_elapsed,temp,rh", "{n},1{n:02},{s},{a},{b}", "rh"),
        ("Zeile,temp,rh", "{n},{a},{b}", "rh"),
        ("temp,packetCounter,Time [s],rh", "{a},{ms},{s},{b}", "rh"),
        ("temp,logged,rh", "{a},1700000{n:03},{b}", "rh"),
        ("", "{ms},{a},{b}", None),
    ],
)
def test_the_readings_are_found_among_counters_and_marks(header, line, label, tmp_path):
    path = write(tmp_path, header, line)
    assert read(path, choose_columns([path], label=label)) == READINGS


def test_row_names_without_quotes_are_known_by_a_line_that_fills_the_last_column(tmp_path):
    path = write(tmp_path, "temp,rh,note", "{n},{a},{b},")
    with pytest.raises(UserError, match="one name short"):
        choose_columns([path], label="rh")
    with open(path, "a") as file:
        file.write("31,1.5,2.5,door open\n")
    assert read(path, choose_columns([path], label="rh")) == [*READINGS, (1.5, 2.5)]


def test_a_file_with_no_header_may_leave_its_last_column_empty(tmp_path):
    columns = choose_columns([write(tmp_path, ",temp,rh,note", "{n},{a},{b},x")], label="rh")
    assert read(write(tmp_path, "", "{n},{a},{b},"), columns) == READINGS


def test_a_reading_is_no_counter_for_its_name_or_for_rising(tmp_path):
    path = write(tmp_path, "response_time,NO,T,force (N),rh", "{a},{b:.0f},{s},{ms},{b}")
    assert choose_columns([path], label="rh").features == ("response_time", "NO", "T", "force (N)")


def test_elapsed_seconds_are_the_time_unless_they_are_wanted_as_a_feature(tmp_path):
    path = write(tmp_path, "seconds_elapsed,temp,rh", "{s},{a},{b}")
    assert choose_columns([path], label="rh").time == ("seconds_elapsed",)
    for options in ({"features": ["seconds_elapsed"]}, {"ignore": ["temp"]}):
        columns = choose_columns([path], label="rh", **options)
        assert (columns.features, columns.time) == (("seconds_elapsed",), ())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (" (S/N: 111)", " (S/N: 222)"),
        ("_28-0316a2794fff", "_28-01193a8c"),
        (" A4:C1:38:0B:11:2F", " A4:C1:38:77:E0:01"),
    ],
)
def test_another_logger_has_another_serial_number(ours, theirs, tmp_path):
    sample = write(tmp_path, f"temp{ours},rh{ours}", "{a},{b}")
    columns = choose_columns([sample], label=2, features=["1"])
    assert read(write(tmp_path, f"temp{theirs},rh{theirs}", "{a},{b}"), columns) == READINGS
    assert read(write(tmp_path, f"rh{theirs},temp{theirs}", "{b},{a}"), columns) == READINGS


def test_columns_chosen_by_name_are_never_matched_by_place(tmp_path):
    columns = choose_columns([write(tmp_path, "pm10,rh", "{a},{b}")], label="rh")
    with pytest.raises(UserError, match="no column 'pm10'"):
        read(write(tmp_path, "pm25,rh", "{a},{b}"), columns)
