"""A kit on 64-bit Debian with no network, against an aggregator on this machine's own processor."""

import shutil

import pytest
from emulation.chroot import inside
from emulation.debian_roots import copy_root, debian_root
from emulation.enrolment import assert_trained_alike, flash_new_fleet
from emulation.sandbox import Sandbox

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
ROUNDS = 80


@pytest.fixture
def root(suite, tmp_path):
    yield copy_root(debian_root(suite), tmp_path / "root")
    shutil.rmtree(tmp_path / "root", ignore_errors=True)


@pytest.mark.parametrize(("suite", "python"), [("bookworm", "3.11"), ("trixie", "3.13")])
def test_a_kit_installs_offline_and_trains_to_the_same_digest(root, python, bundle, data_file, processes, tmp_path):
    fleet, sandbox = tmp_path / "fleet", Sandbox(processes)
    flash_new_fleet(fleet, "127.0.0.1", root / "root/kit", data_file, "--python", python)
    sandbox.run(inside(root, "python3", "/root/kit/install.py", offline=True))
    shutil.rmtree(root / "root/kit")

    unit = (root / "etc/systemd/system/edgemapo.service").read_text()
    service = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    user, state = f"{service['User']}:{service['Group']}", f"/var/lib/{service['StateDirectory']}"
    assert int(sandbox.run(inside(root, "id", "-u", user=user))) != 0
    for preset in ("default", "paper"):
        # systemd would make this folder.
        sandbox.run(inside(root, "sh", "-c", f"rm -rf {state} && mkdir {state} && chown {user} {state}"))
        aggregator = sandbox.serve(bundle, fleet, tmp_path / preset, ROUNDS, f"--preset={preset}")
        client = sandbox.spawn(inside(root, *service["ExecStart"].split(), "--once", user=user))
        assert aggregator.wait(300) == 0
        assert client.wait(30) == 0
        assert_trained_alike(tmp_path / preset, ROUNDS)
