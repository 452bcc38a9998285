"""From a flashed image to a finished run, with nobody touching the device."""

import re

import pytest
from emulation.enrolment import NAME, assert_trained_alike, flash_new_fleet
from emulation.pi_image import BOOT_FILES, HOST_ADDRESS, board, boot_bytes, boot_volume, build_image, call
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
    assert b"Starting userconfig.service" in console and not re.search(rb"userconfig.service: |ordering cycle", console)
    assert not re.search(rb"edgemapo.service: (Failed|Scheduled restart)", console)
    assert not console.count(password)
    assert not boot_bytes(card).count(password)


def test_firstrun_installs_and_reboots_with_no_help_from_the_initramfs(data_file, processes, tmp_path):
    """The boot partition is Bookworm's. The root behind it is still Trixie's."""
    files = {name: BOOT_FILES[name] for name in ("cmdline.txt", "config.txt")}
    card = tmp_path / "card.img"
    image = build_image(tmp_path, files)
    flash_new_fleet(tmp_path / "fleet", HOST_ADDRESS, image, data_file, "--out", card, "--python", "3.13")

    pi = Sandbox(processes).spawn([*board(card), "-no-reboot"])
    pi.wait(900)

    assert b"reboot: Restarting system" in pi.log.read_bytes()
    log, cmdline = (
        call("mtype", "-i", boot_volume(card), f"::{name}", text=True)
        for name in ("edgemapo-first-boot.log", "cmdline.txt")
    )
    assert "starts at the next boot" in log and cmdline == files["cmdline.txt"]
