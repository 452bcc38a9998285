import numpy as np
import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.source import read_table
from edgemapo.edge_client.data.table import prepare

ROWS = Rows((1, 4), ("sit", "walk"))
X, Y = np.zeros((6, 4)), np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("y", [Y, Y.astype(float), Y[:, None], Y > 0, np.array(["sit", "walk"])[Y]])
def test_labels_as_people_save_them(y, tmp_path):
    np.savez(tmp_path / "d.npz", X=X, y=y)
    assert prepare(read_table(tmp_path / "d.npz"), ROWS).y.tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"features": X, "y": Y}, "has no x, only features"),
        ({"x": X, "y": Y[:5]}, "6 rows of x"),
        ({"x": X[:, :3], "y": Y}, r"shape \(3,\), and the model takes \(1, 4\)"),
        ({"x": X, "y": Y * 2}, "label 2"),
        ({"x": X, "y": np.eye(2)[Y]}, "not one-hot"),
        ({"x": np.where(np.arange(6)[:, None] == 4, np.nan, X), "y": Y}, "Row 4"),
        ({"x": X.astype(object), "y": Y}, "Cannot read"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
    ],
)
def test_a_wrong_file_names_its_fault(arrays, complaint, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(UserError, match=complaint):
        prepare(read_table(tmp_path / "d.npz"), ROWS)


def test_appending_rows_moves_none_between_splits():
    short, long = (prepare(Table(np.random.default_rng(0).normal(size=(n, 4)), np.zeros(n)), ROWS) for n in (100, 1000))
    assert short.test.tolist() == long.test[long.test < 100].tolist()
    assert len(long.test) == pytest.approx(200, abs=2)
