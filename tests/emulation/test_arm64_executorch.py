"""A kit with ExecuTorch, on an emulated Cortex-A53 with no network and no PyTorch."""

import shutil

import pytest
from emulation.chroot import inside
from emulation.debian_roots import copy_root, debian_root
from emulation.enrolment import assert_trained_alike, flash_new_fleet
from emulation.sandbox import Sandbox

from edgemapo.export.exporter import export
from support.task import blobs, tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROUNDS = 40


def test_a_kit_trains_on_executorch(data_file, processes, tmp_path, request):
    bundle = export(tiny_model(), tmp_path / "b", data=blobs(), batch_rows=16, engines=["executorch"])
    root, fleet, sandbox = copy_root(debian_root("bookworm"), tmp_path / "root"), tmp_path / "fleet", Sandbox(processes)
    request.addfinalizer(lambda: shutil.rmtree(root, ignore_errors=True))
    flash_new_fleet(fleet, "127.0.0.1", root / "root/kit", data_file, "--python=3.11", "--set=engine=executorch")
    sandbox.run(inside(root, "python3", "/root/kit/install.py", offline=True))
    shutil.rmtree(root / "opt/edgemapo/lib/onnxruntime")  # so that it cannot be what trains

    aggregator = sandbox.serve(bundle, fleet, tmp_path / "run", ROUNDS)
    command = "/opt/edgemapo/edgemapo", "client", "--kit=/etc/edgemapo", "--state=/root/state", "--once"
    client = sandbox.spawn(inside(root, *command))
    assert client.wait(300) == 0
    assert aggregator.wait(30) == 0
    assert_trained_alike(tmp_path / "run", ROUNDS)
