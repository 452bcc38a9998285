from datetime import datetime, timedelta

import numpy as np
import pytest
from torch import nn

from edgemapo.core.errors import UserError
from edgemapo.edge_client.data.csv.parsing import LineParser
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.export.sample.rows import describe

HEADER = "time,count,heat,label\n"


def lines(first, last, spelling="%Y-%m-%d %H:%M:%S"):
    start = datetime(2024, 2, 1, 22)
    return "".join(
        f"{(start + timedelta(minutes=n)).strftime(spelling)},{n},{n % 7}.5,{('sit', 'walk')[n % 2]}\n"
        for n in range(first, last)
    )


CLEAN = HEADER + lines(0, 400)


def model(inputs=2, outputs=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs))


def exported(tmp_path, text=CLEAN, module=None, **options):
    (tmp_path / "sample.csv").write_text(text)
    return describe(module or model(2 * options.get("window", 1)), tmp_path / "sample.csv", None, **options)


def batch(data):
    rows, form = np.arange(len(data.x)), data.form
    x, y = np.empty((len(rows), *form.shape), form.dtype), np.empty((len(rows), *form.target_shape), form.target_dtype)
    data.fill(rows, x, y)
    return x, y


SAVED = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals": CLEAN.upper(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "title and empty rows": "Kitchen log,,,\n\n" + CLEAN.replace("walk\n", "walk\n,,,\n"),
    "no header": lines(0, 400),
    "row names": HEADER + "".join(f'"{n}",{line}\n' for n, line in enumerate(CLEAN.splitlines()[1:])),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "day first": HEADER + lines(0, 400, "%d/%m/%Y %H.%M.%S"),
    "month first": HEADER + lines(0, 400, "%m/%d/%y %I:%M %p"),
    "half a line": CLEAN + "2024-02-02 04:40:00,400,1.5,si",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_rows(way, tmp_path):
    rows, clean = exported(tmp_path, window=4)
    (tmp_path / "mine.csv").write_bytes(SAVED[way].encode())
    mine = LocalRows("ann", tmp_path / "mine.csv").dataset(rows)
    np.testing.assert_equal((*batch(mine), mine.test), (*batch(clean), clean.test))


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        (CLEAN.replace(",9,", ",oops,"), {}, "Line 11 .* 'oops' is not a number"),
        (CLEAN.replace(",9,", ",-200,"), {}, "--missing=-200"),
        (CLEAN.replace(",9,", ",9,9,"), {}, "Line 11 .* 5 cells, not 4"),
        (CLEAN.replace("label", "doing"), {}, "Give --label"),
        (CLEAN, {"label": "lable"}, "no column 'lable'"),
        (CLEAN, {"ignore": "heat"}, "rejects .* The 1 features are count"),
        (CLEAN + "2024-03-01,1,1,run\n", {}, "2 outputs, .* 3 classes"),
        ("a;b;label\n" + "1,234;2;sit\n2,345;3;walk\n" * 5, {}, "decimals or thousands"),
        ("a;b;label\n" + "1,234;2,5;sit\n946;3;walk\n" * 5, {}, "column a .* decimals or thousands"),
        (HEADER, {}, "no rows"),
    ],
    ids=range(10),
)
def test_a_wrong_file_names_its_fault(text, options, complaint, tmp_path):
    with pytest.raises(UserError, match=complaint):
        exported(tmp_path, text, **options)


def test_a_missing_feature_becomes_the_mean_and_an_unlabelled_line_is_no_row(tmp_path):
    text = CLEAN.replace(",0,0.5,sit", ",0,-200.0,sit").replace(",1,1.5,walk", ",1,1.5,")
    rows, data = exported(tmp_path, text, missing=-200)
    x, _ = batch(data)
    assert (len(x), x[0, 1]) == (399, 0)
    assert x[1, 0] * rows.std[0] + rows.mean[0] == pytest.approx(2, abs=1e-3)


def test_a_numeric_label_is_standardised(tmp_path):
    rows, data = exported(tmp_path, module=model(1, 1), label="heat")
    y = batch(data)[1]
    assert y[data.train].std() == pytest.approx(1)
    assert y[:3, 0] * rows.target_std[0] + rows.target_mean[0] == pytest.approx([0.5, 1.5, 2.5], abs=1e-5)


def test_windows_cross_no_gap_and_no_split(tmp_path):
    _, data = exported(tmp_path, HEADER + lines(0, 120) + lines(130, 600), window=8)
    train, test = (data.x[rows][:, 0] for rows in (data.train, data.test))
    assert (np.diff(train) == 1).all() and (np.diff(test) == 1).all()
    assert len(test) and not set(train.ravel()) & set(test.ravel())


def test_interleaved_devices_get_their_own_windows(tmp_path):
    text = "".join(f"{('ann', 'bo')[n % 2]},{line}\n" for n, line in enumerate(lines(0, 400).splitlines()))
    rows, _ = exported(tmp_path, "device," + HEADER + text, window=4)
    data = LocalRows("bo", tmp_path / "sample.csv").dataset(rows)
    assert data.x[data.train[:1]][0, 0].tolist() == [1, 3, 5, 7]
    assert set(data.y[data.train]) == {1}


def test_a_growing_log_is_parsed_once_and_no_row_changes_split(tmp_path, monkeypatch):
    rows, _ = exported(tmp_path, window=4)
    (logs := tmp_path / "logs").mkdir()
    more = lines(400, 700)
    (logs / "b.csv").write_text(CLEAN + more[:25])
    local = LocalRows("ann", logs)

    def splits():
        data = local.dataset(rows)
        return [set(data.x[each][:, 0, -1].tolist()) for each in (data.train, data.test)]

    before, parsed, block = splits(), [], LineParser.block
    assert max(before[0] | before[1]) == 399
    monkeypatch.setattr(LineParser, "block", lambda *given: parsed.extend(given[1].splitlines()) or block(*given))
    with (logs / "b.csv").open("a") as file:
        file.write(more[25:])
    (logs / "a.csv").write_text(HEADER + lines(1000, 1100))
    (logs / "c.csv").write_text("time,cou")
    after = splits()
    assert len(parsed) == 400
    assert before[0] < after[0] and before[1] <= after[1] and 699 in after[0] | after[1]
    (logs / "b.csv").write_text(HEADER + lines(2000, 2900) + "2024-02-0\n")
    assert min(set.union(*splits())) == 1003
