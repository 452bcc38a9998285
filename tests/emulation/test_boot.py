"""From a flashed image to a finished run, with nobody touching the device."""

import re

import pytest
from emulation.enrolment import NAME, assert_trained_alike, flash_new_fleet
from emulation.pi_image import HOST_ADDRESS, board, boot_bytes, boot_volume, build_image, call
from emulation.sandbox import Sandbox

from edgemapo.aggregator.fleet import Fleet
from support.processes import until

pytestmark = [pytest.mark.boot, pytest.mark.timeout(1500)]
ROUNDS = 80


def test_a_flashed_image_boots_and_trains(bundle, data_file, processes, tmp_path):
    fleet, card, sandbox = tmp_path / "fleet", tmp_path / "card.img", Sandbox(processes)
    flash_new_fleet(fleet, HOST_ADDRESS, build_image(tmp_path), data_file, "--out", card)
    password = Fleet(fleet).credential(NAME).password.encode()
    assert boot_bytes(card).count(password)

    aggregator = sandbox.serve(bundle, fleet, tmp_path / "run", ROUNDS)
    pi = sandbox.spawn(board(card))
    until(lambda: pi.poll() is not None or b"Finished cloud-final" in pi.log.read_bytes(), 900)
    assert f"as {NAME}. It is starting." in call(
        "mtype", "-i", boot_volume(card), "::edgemapo-first-boot.log", text=True
    )
    assert aggregator.wait(400) == 0
    pi.kill()
    pi.wait()

    assert_trained_alike(tmp_path / "run", ROUNDS)
    console = pi.log.read_bytes()
    assert b"Started edgemapo.service" in console
    assert not re.search(rb"edgemapo.service: (Failed|Scheduled restart)", console)
    assert not console.count(password)
    assert not boot_bytes(card).count(password)
