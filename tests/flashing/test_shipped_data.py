"""A kit holds only its device's data, and only data that a client can read."""

import io

import numpy as np
import pytest
from PIL import Image

from edgemapo.aggregator.reporting.spreadsheet import COLUMNS
from edgemapo.core.errors import UserError
from edgemapo.edge_client.data.source import read_table
from edgemapo.flashing.data.selection import select_data
from edgemapo.flashing.flash_termux import flash_termux
from support.processes import run

ROWS = "a,b,label\n1,2,0\n3,4,1\n"
REPORT = ",".join(COLUMNS) + "\nfirst,1,bob" + ",1" * (len(COLUMNS) - 3) + "\n"
LIST = "name,wifi_password,threads\nbob,12345678,2\nalice,12345678,2\n"
PROJECT = {"room.csv": ROWS, ".env": "KEY=1", "model.py": "", "runs/a/run.sqlite": "", "runs/a/rounds.csv": ROWS}
PROJECT |= {"old/credential.json": "", "old/edgemapo.zip": "", "old/data/alice.csv": ROWS}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def shipped(tmp_path, folder):
    """The content of each data file that bob gets of `data`, once `files` are written."""

    def shipped(files, data=".", name="bob"):
        for file, content in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
        selected = select_data(folder / data, name=name, others=["alice", "bob-2", "7"], scratch=tmp_path)
        return {file: path.read_bytes() for file, path in selected.files.items()}

    return shipped


def png():
    Image.new("L", (4, 4)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_a_project_gives_only_its_one_data_file(shipped, caplog):
    assert shipped(PROJECT | {"devices.csv": LIST, "report.csv": REPORT}) == {"work/room.csv": ROWS.encode()}
    assert not caplog.text  # nothing about the old kit's archive


@pytest.mark.parametrize(
    "files",
    [
        ["2024-07-7.csv", "old/2024-07-8.csv"],
        ["bob_monday.csv", "bob/tuesday.csv"],
        ["bobcat.csv", "bobcat.csv.1", "palice.txt"],
        ["alice/1.png", "bob/alice.png"],
    ],
)
def test_a_folder_of_one_devices_data_is_shipped_without_what_no_client_reads(shipped, files):
    data = {file: png() if file.endswith(".png") else ROWS for file in files}
    unread = {".env": "KEY=1", ".git/a.csv": ROWS, "notes.docx": "private"}
    assert shipped(data | unread).keys() == {f"work/{file}" for file in files}


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        (PROJECT | {"hall.csv": ROWS}, ".", "not one device's data"),
        (PROJECT | {"bob.npz": ""}, ".", "not one device's data"),
        ({"model.bundle": "", "a.csv": ROWS, "b.csv": ROWS}, ".", "not one device's data"),
        ({"devices.csv": LIST, "a.csv": ROWS, "b.csv": ROWS}, ".", "not one device's data"),
        ({"alice.csv": ROWS}, ".", "another device's"),
        ({"bob.csv": ROWS, "carol.csv": ROWS}, ".", "carol.csv may be another device's"),
        ({"bob-1.csv": ROWS, "bob-2.csv": ROWS}, ".", "bob-2.csv may be another device's"),
        ({"7/a.csv": ROWS, "8/a.csv": ROWS}, ".", "another device's"),
        ({"alice/cat/1.png": png(), "bob/cat/1.png": png()}, ".", "another device's"),
        ({"a.csv": ROWS, "pins.csv": "door 1234\nsafe 9876\n"}, ".", "different columns"),
        ({"a.csv": ROWS, "pay.csv": "who,pay\nx,1\ny,2\n"}, ".", "different columns"),
        ({"a.csv": ROWS, "b.csv": "device,a,b,label\nbob,1,2,0\n"}, ".", "has none"),
        (PROJECT, "old/data", "belongs to a kit"),
        (PROJECT, "runs/a/rounds.csv", "belongs to a run"),
        ({".rows.csv": ROWS}, ".rows.csv", "hidden"),
        ({"devices.csv": LIST}, "devices.csv", "list of devices"),
        ({"report.csv": REPORT}, ".", "is a report"),
        ({"a.xlsx": "PK"}, "a.xlsx", "xlsx"),
        ({"a.npz": "rows"}, "a.npz", "not an .npz"),
        ({"a.docx": b"PK\3\4"}, "a.docx", "a.docx"),
        ({"a.csv": ""}, "a.csv", "no rows"),
        ({"id_rsa": "BEGIN\nabc\ndef\nEND\n"}, "id_rsa", "no columns"),
        ({"a.csv": "device,a,label\nBob,1,0\nalice,2,1\n"}, "a.csv", "No row.*Bob"),
        ({"a.csv": "device,a,label\n" + "bob,1,0\n" * 9 + "bob,1,alice,2,1\n"}, "a.csv", "Line 11"),
    ],
)
def test_what_is_doubtful_or_unreadable_is_refused(shipped, files, data, message):
    with pytest.raises(UserError, match=message):
        shipped(files, data)


@pytest.mark.parametrize(
    ("link", "target"),
    [("b.csv", "fleet/a.csv"), ("more", "fleet"), ("b.csv", ".secret"), ("more", ".private"), ("b.csv", "absent")],
)
def test_a_link_hides_nothing(shipped, tmp_path, folder, fleet, link, target):
    (tmp_path / ".private").mkdir()
    for file in ("fleet/a.csv", ".secret", ".private/a.csv"):
        (tmp_path / file).write_text(ROWS)
    (folder / link).symlink_to(tmp_path / target)
    with pytest.raises(UserError, match="Remove the link"):
        shipped({"a.csv": ROWS})


def test_a_link_to_data_is_followed(shipped, tmp_path, folder):
    (tmp_path / "elsewhere.csv").write_text(ROWS)
    (folder / "a.csv").symlink_to(tmp_path / "elsewhere.csv")
    assert shipped({}) == {"work/a.csv": ROWS.encode()}


def test_a_csv_file_is_cut_down_to_the_devices_lines(shipped):
    text = '\ufeffRooms of alice\r\nDevice;a;label\r\nalice;9,5;x\r\nbob;1,5;"y;z"\r\n# alice left\r\nbob;2,5;'
    assert shipped({"all.csv": text}, "all.csv") == {"all.csv": b'Device;a;label\nbob;1,5;"y;z"\nbob;2,5;\n'}


def test_a_cut_file_keeps_the_separators_that_end_its_lines(shipped):
    text = "a,device,label,\n1,bob,0,\n2,bob,1,\n"
    assert shipped({"all.csv": text + "3,alice,1,\n"}, "all.csv") == {"all.csv": text.encode()}


def test_logs_lose_damaged_lines_and_files_with_only_other_devices(shipped):
    header, lines = "a,label,device\n", "1,0,bob\n" * 9
    files = {"1.csv": header + lines + "1,0,bob,9,alice\n2,1,bob\n9,1,bob", "alice.csv": header + "9,1,alice\n"}
    assert shipped(files) == {"work/1.csv": (header + lines + header + "2,1,bob\n").encode()}


@pytest.mark.parametrize("form", ["savez", "savez_compressed", "x.npy", "."])
def test_arrays_are_cut_down_to_the_devices_rows(tmp_path, folder, fleet, form):
    x = np.random.default_rng(0).normal(size=(600, 500))  # large enough to stay on disk
    device, is_test = np.array(["alice-upstairs", "bob"] * 300), np.arange(600) % 3 == 0
    arrays = {"x": x, "y": np.array(["alice's own", "cat"] * 300), "device": device, "is_test": is_test}
    arrays["patients"] = device
    if form.startswith("savez"):
        getattr(np, form)(data := folder / "all.npz", **arrays)
    else:
        data = folder / form
        for name, values in arrays.items():
            np.save(folder / f"{name}.npy", values)

    install = flash_termux(fleet=fleet, name="bob", data=data, out=tmp_path / "kit")

    (place,) = (tmp_path / "kit/data").iterdir()
    table = read_table(place)
    assert np.array_equal(table.x[np.arange(len(table.x))], x[1::2]) and np.array_equal(table.is_test, is_test[1::2])
    assert set(table.y) == {"cat"} and set(table.device) == {"bob"} and table.device.dtype == table.y.dtype == "U3"
    stored = [file.stem for file in place.iterdir()] if place.is_dir() else np.load(place).files
    assert sorted(stored) == ["device", "is_test", "x", "y"] and install.data_is_cut
    with pytest.raises(UserError, match="No row"):
        flash_termux(fleet=fleet, name="carol", data=data, out=tmp_path / "other")


def test_an_array_that_no_client_reads_is_left_out(shipped, folder):
    np.savez(folder / "a.npz", x=np.ones((2, 3)), y=[0, 1], patients=["Jane", "Joe"])
    assert np.load(io.BytesIO(shipped({}, "a.npz")["a.npz"])).files == ["x", "y"]


@pytest.mark.slow
@pytest.mark.parametrize("target", [["kit"], ["termux", "--out", "kit"]])
def test_the_command_names_the_data_that_it_ships(tmp_path, fleet, target):
    (tmp_path / "room.csv").write_text("device,a,label\nalice,1,0\nbob,2,1\n")
    (tmp_path / ".env").write_text("KEY=1")
    result = run("flash", *target, "--fleet", "fleet", "--name", "bob", "--data", ".", cwd=tmp_path)
    assert f"with only the rows of bob: {tmp_path.name}/room.csv\n" in result.stdout, result
    (file,) = (path for path in (tmp_path / "kit/data").rglob("*") if path.is_file())
    assert file.read_text() == "device,a,label\nbob,2,1\n"


@pytest.mark.parametrize("stride", [8, 32])
def test_a_devices_own_rows_are_held_out_as_in_a_simulation_of_all(shipped, folder, stride, tmp_path):
    recordings = np.random.default_rng(0).normal(size=(23, 160))
    x = np.lib.stride_tricks.sliding_window_view(recordings, 32, axis=1)[:, ::stride].reshape(-1, 32)
    device = np.repeat(np.resize(["alice", "bob", "bob"], 23), len(x) // 23)
    np.savez(folder / "all.npz", x=x, y=np.zeros(len(x)), device=device)
    (tmp_path / "own.npz").write_bytes(shipped({}, "all.npz")["all.npz"])
    own, held_out = read_table(tmp_path / "own.npz"), read_table(folder / "all.npz").split()[1]
    assert own.x[own.split()[1]].tolist() == x[held_out[device[held_out] == "bob"]].tolist() != []
