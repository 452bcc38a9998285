"""Mosquittos other than this machine's, played by scripts in front of the real one."""

import os

import pytest

from edgemapo.aggregator.brokers.mosquitto import running_mosquitto
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.link import Link
from support.processes import program


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(script):
        (path := tmp_path / "prefix/sbin/mosquitto").parent.mkdir(parents=True)
        path.write_text(f'#!/bin/sh\ninstalled="{path}"\n{script}\nexec {program("mosquitto")} "$@"\n')
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")

    return install


def test_a_mosquitto_confined_by_its_path_still_serves_the_fleet(fleet, install):
    install('[ "$0" != "$installed" ] || { echo "1: Error: Unable to open config file $2."; exit 3; }')
    with running_mosquitto(fleet), Link(fleet.address, "aggregator", ["emo/up/+"]) as link:
        assert link.connected
    assert not (fleet.folder / ".mosquitto").exists()


def test_a_mosquitto_that_can_never_read_the_folder_is_named(fleet, install):
    install('echo "1: Error: Unable to open config file $2."; exit 3')
    with pytest.raises(UserError, match="Unable to open config file"), running_mosquitto(fleet):
        pass


def test_mosquitto_3_is_given_plugins_in_place_of_the_options_that_it_drops(fleet, install, tmp_path):
    install('echo "mosquitto version 3.0.0"; exit 3')
    (plugin := tmp_path / "prefix/lib/aarch64-linux-gnu/mosquitto/mosquitto_acl_file.so").parent.mkdir(parents=True)
    plugin.touch()
    with pytest.raises(UserError, match="did not start"), running_mosquitto(fleet):
        pass
    config = (fleet.folder / "mosquitto.conf").read_text()
    assert f"global_plugin {plugin}\nplugin_opt_acl_file access\n" in config
    assert "global_plugin mosquitto_password_file.so\nplugin_opt_password_file passwords\n" in config
    assert "\nacl_file" not in config and "\npassword_file" not in config
