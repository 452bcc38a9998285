"""Which files of a folder are read, and that the rest are named."""

import gzip

import pytest

from edgemapo.core import notices
from edgemapo.core.errors import UserError
from edgemapo.edge_client.data.source import read_table, survey

LOG = "temp,rh,label\n" + "20.5,59,sit\n21.5,58,walk\n" * 5
PROSE = "These logs come from the kitchen.\nThe logger was moved\nin the spring,\nand again later on.\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def surveyed(folder):
    """The names of the files that are read, and what the aggregator would hear."""
    with notices.collecting() as heard:
        files = survey(folder)[1]
    return {file.removeprefix(f"{folder}/") for file in files}, list(map(notices.describe, heard))


@pytest.mark.parametrize(
    "logs",
    [
        ["a.csv", "a.csv.1", "a.csv.12", "a.csv-20240131", "a.csv.2024-01-31_18", "B.TSV"],
        ["a.csv", "b.txt", "c.log", "c.log.1", "d.dat"],
        ["LOG00.TXT", "LOG01.TXT"],
    ],
)
def test_rotated_logs_and_text_files_are_read_but_documents_are_not(logs, tmp_path):
    fill(tmp_path, dict.fromkeys(logs, LOG))
    fill(tmp_path, {"README.txt": PROSE + LOG, "LICENSE.txt": PROSE, "new.txt": "", "plot.png": "", "run.py": ""})
    assert surveyed(tmp_path) == (set(logs), [])
    assert len(read_table(tmp_path).x) == 10 * len(logs)


@pytest.mark.parametrize("log", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    ("name", "content", "fix"),
    [
        ("a.csv.2.gz", gzip.compress(LOG.encode(), mtime=0), "nocompress"),
        ("b.xlsx", b"PK\3\4", "Save it as CSV"),
        ("b.csv.bak", LOG, "end the name with .csv"),
        ("story.txt", PROSE, "lacks the columns"),
        ("activities.txt", "1 sit\n2 walk\n3 run\n", "lacks the columns"),
        ("firmware.dat", b"\xff\xfe\n" * 9, "lacks the columns"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_among_logs_is_named_here_and_counted_for_the_aggregator(
    log, name, content, fix, tmp_path, caplog
):
    fill(tmp_path, {log: LOG, name: content})
    assert surveyed(tmp_path) == ({log}, ["It skipped 1 file(s) that it cannot read."])
    assert name in caplog.text and fix in caplog.text


def test_heic_photos_are_refused_or_counted(tmp_path, caplog):
    fill(tmp_path, {"cat/1.HEIC": "", "dog/2.heic": "", "list.csv": LOG})
    with pytest.raises(UserError, match=r"1\.HEIC and 1 more: HEIC .* Convert them to JPEG"):
        survey(tmp_path)
    fill(tmp_path, {"cat/3.jpg": ""})
    assert surveyed(tmp_path) == ({"cat/3.jpg"}, ["It skipped 2 file(s) that it cannot read."])


def test_thumbnails_bins_and_circles_of_links_are_not_read(tmp_path):
    photos = {"cat/1.jpg", "thumbs/1.jpg", "#/1.jpg"}
    others = ["cat/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/cat/2.jpg", "$RECYCLE.BIN/3.jpg", "cat/1.txt"]
    fill(tmp_path, dict.fromkeys([*photos, *others, "cat/.@__thumb/1.jpg", "cat/Thumbnails/1.jpg"], ""))
    (tmp_path / "cat/up").symlink_to(tmp_path)
    assert surveyed(tmp_path) == (photos, [])


def test_images_beside_the_splits_are_counted(tmp_path):
    used = {"seg_train/cat/1.jpg", "seg_test/cat/2.jpg"}
    fill(tmp_path, dict.fromkeys([*used, "seg_pred/3.jpg"], ""))
    assert surveyed(tmp_path) == (used, ["It skipped 1 file(s) that it cannot read."])
