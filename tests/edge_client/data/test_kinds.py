import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from torch import nn

from edgemapo.core.errors import DeclinedError, UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.export.sample.rows import describe

PASS = """
import re, sys, numpy as np
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data.local_rows import LocalRows
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
data = LocalRows("ann", sys.argv[1]).dataset(Rows((4096,), ("0", "1")))
x, y = np.empty((32, 4096), "f"), np.empty(32, int)
for rows in np.arange(len(data.x))[::-1].reshape(-1, 32):
    data.fill(rows, x, y)
print(peak() - before, {"PIL", "numpy.ma", "edgemapo.edge_client.data.csv.logs"} & set(sys.modules) or "")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_pass_over_a_large_npy_takes_little_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (16384, 4096)).flush()  # 256 MiB, sparse
    np.save(tmp_path / "y.npy", np.arange(16384) % 2)
    assert int(subprocess.check_output([sys.executable, "-c", PASS, tmp_path])) < 16 * 1024


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "divisor"), [(np.uint8, 255), (np.float16, 1)])
def test_small_types_stay_small(save, dtype, divisor, tmp_path):
    stored = np.random.default_rng(0).integers(256, size=(600, 2048)).astype(dtype)
    save(tmp_path / "d.npz", x=stored, y=np.arange(600) % 2)
    data = LocalRows("ann", tmp_path / "d.npz").dataset(Rows((1, 2048), ("0", "1")))
    x, y = np.empty((3, 1, 2048), np.float32), np.empty(3, np.int64)
    data.fill(np.array([599, 0, 7]), x, y)
    assert data.x.dtype == dtype and y.tolist() == [1, 0, 1]
    np.testing.assert_allclose(x[:, 0] * divisor, stored[[599, 0, 7]], rtol=1e-6)


def test_a_file_overwritten_in_use_is_never_misread(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.ones((600, 1024)), y=np.zeros(600))
    data = LocalRows("ann", tmp_path / "d.npz").dataset(Rows((1024,)))
    np.savez(tmp_path / "d.npz", x=np.ones((700, 1024)), y=np.zeros(700))
    with pytest.raises(DeclinedError, match="changed while in use"):
        data.x[data.train[:2]]


def test_a_device_that_lacks_a_class_of_images_still_agrees(tmp_path):
    for place, size in (("all/blue", (8, 8)), ("all/red", (8, 8)), ("mine/Red", (30, 20))):
        (tmp_path / place).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", size, place.split("/")[1]).save(tmp_path / place / f"{number}.PNG")
    module = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten())
    rows, _ = describe(module, tmp_path / "all", None, image_size=4, mean=[0.5] * 3, std=[0.25] * 3)
    x, y = np.empty((1, 3, 4, 4), np.float32), np.empty(1, np.int64)
    LocalRows("ann", tmp_path / "mine").dataset(rows).fill(np.array([0]), x, y)
    assert (rows.classes, y[0], x[0, :, 0, 0].tolist()) == (("blue", "red"), 1, [2, -2, -2])


def test_next_token_rows():
    tokens, module = (
        np.arange(60, dtype=np.uint8).reshape(10, 6) % 9,
        nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)),
    )
    rows, data = describe(module, Table(tokens[:, :-1], tokens[:, 1:]), None)
    assert (rows.dtype, rows.shape, rows.target_shape, rows.tokens, len(rows.classes)) == ("int64", (5,), (5,), 9, 9)
    x, y = np.empty((2, 1, 5), np.int64)
    data.fill(np.array([1]), x, y)
    assert (x.tolist(), y.tolist()) == ([[6, 7, 8, 0, 1]], [[7, 8, 0, 1, 2]])
    with pytest.raises(UserError, match=r"holds 9, .* from 0 to 8"):
        describe(module, Table(tokens[:, :-1] + 1, tokens[:, 1:]), None)


def test_lists_from_python_and_targets_for_a_loss_of_ones_own():
    table = Table([[1.0, 2], [3, 4], [5, 6]], [[0.5, 1], [1.5, 1], [2.5, 1]])
    assert describe(nn.Linear(2, 2), table, None)[0].target_mean == (1.5, 1)
    rows, _ = describe(nn.Linear(2, 5), table, None, loss=nn.MSELoss())
    assert (rows.target_shape, rows.target_mean, rows.classes) == ((2,), (), ())
