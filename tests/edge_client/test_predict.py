import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.method import codec, replay, seeds
from edgemapo.core.method.codec import Coding
from edgemapo.core.protocol.messages import Announcement, bundle_name
from edgemapo.edge_client.predict import current_model
from edgemapo.edge_client.state import StateFolder
from support.task import blobs


@pytest.fixture
def replica(bundle, tmp_path):
    """A client's model, with its folder locked as while it runs."""
    with closing(StateFolder(tmp_path)) as folder:
        shutil.copy(bundle.path, tmp_path / bundle_name(bundle.sha256))
        yield folder.join(Announcement(7, 3, "default", bundle.sha256, 0, 0))


def advance(replica):
    layout, round = replica.bundle.layout("default"), replica.round
    b = (seeds.uniform(layout.k, "test", round).astype(np.float32) - 0.5) / 100
    replica.apply([replay.Entry(round + 1, codec.encode(b, layout, Coding(4), 3, round))])


def test_it_predicts_with_the_latest_round_and_leaves_a_torn_entry_alone(replica, tmp_path):
    advance(replica)
    with (tmp_path / "entries-0").open("ab") as file:
        file.write(b"\x92\x02\xc4")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model, x = current_model(tmp_path), blobs().x[:5]
    first, first_bias, second, second_bias = replica.bundle.manifest.views(replica.weights)
    expected = np.maximum(x @ first.T + first_bias, 0) @ second.T + second_bias
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    assert model.round == 1 and model.labels(x).tolist() == [str(each) for each in expected.argmax(-1)]
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_every_read_is_a_whole_round_while_the_client_writes(replica, tmp_path):
    digests, seen = {0: replica.digest()}, []

    def write():
        for _ in range(200):
            advance(replica)
            digests[replica.round] = replica.digest()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while not seen or not writing.done():
            model = current_model(tmp_path)
            seen.append((model.round, replay.digest(model.weights)))
        writing.result()
    assert list(tmp_path.glob("weights-*")) and current_model(tmp_path).round == 200
    assert all(digests[round] == digest for round, digest in seen)


def test_mistakes_are_named(replica, tmp_path):
    model = current_model(tmp_path)
    for x, cause in [(np.zeros(12), "For one row"), ([["a"] * 12], "Convert"), (np.full((1, 12), np.inf), "infinity")]:
        with pytest.raises(UserError, match=cause):
            model(x)
    with pytest.raises(UserError, match="holds no model"):
        current_model(tmp_path / "elsewhere")
