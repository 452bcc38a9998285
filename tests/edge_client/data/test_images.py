import numpy as np
import pytest
from PIL import Image

from edgemapo.core import notices
from edgemapo.core.errors import DeclinedError, UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.edge_client.data.media.images import read_image
from edgemapo.edge_client.data.source import read_table

ROWS = Rows((3, 4, 4), ("blue", "red"))


def photos(top, pattern="{colour}", suffix="jpg", count=10):
    for colour in ROWS.classes:
        (folder := top / pattern.format(colour=colour)).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.new("RGB", (32, 32), colour).save(folder / f"{number}.{suffix}")


def seen(data):
    """The class that each row shows, and the class that it is labelled with."""
    rows = np.arange(len(data.x))
    return (data.x[rows][:, 0, 0, 0] > 128).tolist(), (data.y[rows] == 1).tolist()


@pytest.mark.parametrize(
    ("train", "tests"),
    [
        ("Training/{colour}", ["Test/{colour}"]),
        ("train/{colour}", ["Validation/{colour}", "testing/{colour}"]),
        ("training_set/{colour}", ["val2017/{colour}"]),
        ("Train Data/{colour}/monday", ["TestImages/{colour}/friday"]),
        ("seg_train/seg_train/{colour}", ["seg_test/seg_test/{colour}"]),
        ("archive/fruit/train/{colour}", ["archive/fruit/dev/{colour}"]),
        ("{colour}/train", ["{colour}/test"]),
    ],
)
def test_folders_for_training_and_test_are_a_split(train, tests, tmp_path):
    photos(tmp_path, train, count=3)
    for test in tests:
        photos(tmp_path, test, count=1)
    table = read_table(tmp_path)
    assert table.labels == ROWS.classes
    assert list(map(len, table.split())) == [6, 2 * len(tests)]


@pytest.mark.parametrize("split", ["Training", "test"])
def test_one_split_by_itself_is_split_by_name(split, tmp_path):
    photos(tmp_path / split)
    assert (read_table(tmp_path).labels, read_table(tmp_path).is_test) == (ROWS.classes, None)


def test_a_class_may_be_called_train(tmp_path):
    photos(tmp_path)
    (tmp_path / "red").rename(tmp_path / "train")
    assert read_table(tmp_path).labels == ("blue", "train")
    (tmp_path / "blue").rename(tmp_path / "Test")
    with pytest.raises(UserError, match="have no class"):
        read_table(tmp_path)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif"])
@pytest.mark.parametrize("kept_bytes", [0, 40, -40])
def test_an_image_that_is_cut_short_is_left_out_until_it_is_whole(suffix, kept_bytes, tmp_path, caplog):
    photos(tmp_path, suffix=suffix)
    whole = (first := tmp_path / f"blue/0.{suffix}").read_bytes()
    first.write_bytes(whole[:kept_bytes])
    assert read_table(tmp_path).x.shape == (19, 3, 32, 32)
    local = LocalRows("ann", tmp_path)
    with notices.collecting() as heard:
        shown, labelled = seen(local.dataset(ROWS))
    assert len(shown) == 19 and shown == labelled
    assert list(map(notices.describe, heard)) == ["It left out 1 damaged image(s)."] and str(first) in caplog.text
    first.write_bytes(whole)
    assert len(local.dataset(ROWS).x) == 20


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b"\xff\xd8\xff\xd9"), lambda file: file.unlink()])
def test_an_image_that_goes_bad_in_use_costs_only_itself(damage, tmp_path):
    photos(tmp_path)
    local = LocalRows("ann", tmp_path)
    data = local.dataset(ROWS)
    damage(tmp_path / "blue/9.jpg")
    shown, labelled = seen(data)
    assert len(shown) == 20 and shown == labelled
    assert len(local.dataset(ROWS).x) == 19


def test_no_training_image_stands_in_for_a_held_out_one(tmp_path):
    photos(tmp_path / "train")
    photos(tmp_path / "test", count=1)
    local = LocalRows("ann", tmp_path)
    data = local.dataset(ROWS)
    (tmp_path / "test/red/0.jpg").write_bytes(b"")
    with pytest.raises(DeclinedError):
        data.x[data.test]
    data = local.dataset(ROWS)
    assert len(data.x[data.test]) == 1


def test_a_folder_of_damaged_images_is_refused(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/1.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"No image .* Replace or remove it"):
        read_table(tmp_path)


INK = np.eye(4, dtype=np.uint8)


def drawing(mode, ink):
    """Ink on the diagonal. Where it can, what is transparent has the colour of the ink."""
    if mode == "P":
        image = Image.fromarray(INK)
        image.putpalette([ink] * 6)
        return image, {"transparency": 0}
    if mode == "I;16":
        return Image.fromarray(np.where(INK, 257 * ink, 7).astype(np.uint16)), {"transparency": 7}
    image = Image.new(mode[:-1], (4, 4), (ink,) * len(mode[:-1]))
    image.putalpha(Image.fromarray(255 * INK))
    return image, {}


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "I;16"])
@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (128, 255), (255, 0)])
@pytest.mark.parametrize("channels", [1, 3])
def test_ink_on_a_transparent_png_stays_visible(mode, ink, paper, channels, tmp_path):
    image, options = drawing(mode, ink)
    image.save(tmp_path / "a.png", **options)
    assert read_image(tmp_path / "a.png", (channels, 4, 4)).tolist() == [np.where(INK, ink, paper).tolist()] * channels


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a.png", np.array([[0, 64 * 257, 65535]], np.uint16)),
        ("a.pgm", np.array([[0, 64 * 257, 65535]], np.uint16)),
        ("a.tif", np.array([[0, 64 * 257, 65535]], ">u2")),
        ("a.tif", np.array([[0, 64 / 255, 1]], np.float32)),
        ("a.tif", np.array([[0, 64, 255]], np.int32)),
    ],
)
def test_deep_images_keep_their_greys(name, stored, tmp_path):
    Image.fromarray(stored).save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[0, 64, 255]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_a_photo_is_turned_upright(name, tmp_path):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / name)[0], upright, atol=4)
