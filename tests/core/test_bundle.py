import json
import zipfile

import pytest

from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import UserError
from edgemapo.export.exporter import export
from support.task import blobs, tiny_model


def rewritten(bundle, path, member, change):
    with zipfile.ZipFile(bundle.path) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(source.read(name)) if name == member else source.read(name))
    return path


def test_changed_weights_fail_their_checksum(bundle, tmp_path):
    path = rewritten(bundle, tmp_path / "b", "weights.f32", lambda content: content[::-1])
    with pytest.raises(UserError, match=r"checksum of weights\.f32"):
        Bundle(path).initial_weights()


def test_weights_are_compressed_and_stored_ones_still_open(bundle, tmp_path):
    with zipfile.ZipFile(bundle.path) as archive:
        assert (member := archive.getinfo("weights.f32")).compress_size < 0.95 * member.file_size
    stored = Bundle(rewritten(bundle, tmp_path / "b", "weights.f32", bytes))
    assert (stored.initial_weights() == bundle.initial_weights()).all()


def test_a_newer_format_asks_for_an_upgrade(bundle, tmp_path):
    path = rewritten(bundle, tmp_path / "b", "manifest.json", lambda text: json.dumps(json.loads(text) | {"format": 9}))
    with pytest.raises(UserError, match="Upgrade"):
        Bundle(path)


def test_a_cut_file_is_named(bundle, tmp_path):
    (tmp_path / "b").write_bytes(bundle.path.read_bytes()[:500])
    with pytest.raises(UserError, match="not a whole edgemapo bundle"):
        Bundle(tmp_path / "b")


def test_fewer_weight_bits_give_a_few_levels_near_the_originals(bundle, tmp_path):
    rounded = export(tiny_model(), tmp_path / "b", data=blobs(), weight_bits=4)
    tensors = (each.manifest.views(each.initial_weights()) for each in (bundle, rounded))
    for fine, coarse in zip(*tensors, strict=True):
        assert len(set(coarse.ravel())) <= 15 and abs(fine - coarse).max() <= abs(fine).max() / 13.9
        assert not (coarse * 2**20 % 1).any()
