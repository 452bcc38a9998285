"""Kits really installed, by this machine's bare Python, into an overlay of its root."""

import configparser
import hashlib
import json
import os
import platform
import re
import socket

import pytest
import yaml

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import Fleet
from edgemapo.flashing.flash import flash
from support.processes import program, run, until

pytestmark = pytest.mark.slow
SSID, PASSWORD = ' Café "5G" $(id);\\\'', "pä ss'\"$(touch /pwned)`id`"
KEY = hashlib.pbkdf2_hmac("sha1", PASSWORD.encode(), SSID.encode(), 4096, 32).hex()
IMAGER = "#!/bin/bash\nset +e\necho imager > /etc/imager\nrm -f /boot/firstrun.sh\n"
IMAGER += "sed -i 's| systemd.run.*||g' /boot/cmdline.txt\nexit 0\n"


def add_user(root):
    root.run("sh", "-c", "getent passwd 1000 || useradd -m -u 1000 pi")
    return root.run("getent", "passwd", "1000").split(":")[5].lstrip("/")


@pytest.mark.parametrize("imager", [False, True])
def test_firstrun_installs_the_kit_and_takes_its_secrets_off_the_card(tmp_path, fleet, card, root, ssh_key, imager):
    boot, home = card("bookworm", {"firstrun.sh": IMAGER} if imager else {}), add_user(root)
    if imager:  # as on Ubuntu, there is netplan and no NetworkManager
        root.run("sh", "-c", "rm -f /usr/sbin/NetworkManager; ln -sf /bin/true /usr/sbin/netplan")
    else:
        root.run("ln", "-sf", "/bin/true", "/usr/sbin/NetworkManager")
    (data := tmp_path / "Zoë's $(data)").mkdir()
    (data / "a: b?.csv").write_text("a,label\n1,2\n")
    options = ["--python", root.python, "--machine", platform.machine(), "--data", data, "--ssh-key", ssh_key]
    options += ["--hostname", "kitchen", "--wifi", SSID, "--wifi-country", "fr"]
    environment = os.environ | {"EDGEMAPO_WIFI_PASSWORD": PASSWORD}
    for _ in range(2):
        result = run("flash", boot, "--fleet", fleet, "--name", "pi", *options, env=environment)
        assert result.returncode == 0, result.stderr

    cmdline = (boot / "cmdline.txt").read_text().strip()
    (boot / "cmdline.txt").write_text(f"{cmdline} cfg80211.ieee80211_regdom=FR\n")  # as setting the country does

    root.run("bash", re.search(r"systemd\.run=(\S+)", cmdline)[1])

    assert (boot / "cmdline.txt").read_text() == "console=tty1 rootwait cfg80211.ieee80211_regdom=FR\n"
    assert not (boot / "firstrun.sh").exists()
    assert "Installed edgemapo" in (log := (boot / "edgemapo-first-boot.log").read_text()), log
    left = result.stdout.encode() + b"".join(path.read_bytes() for path in boot.iterdir())
    assert not any(secret.encode() in left for secret in (KEY, PASSWORD, Fleet(fleet).credential("pi").password))
    assert not (root / "var/lib/edgemapo-kit").exists() and not (root / "pwned").exists()
    assert (root / "etc/hostname").read_text() == "kitchen\n"
    assert ssh_key.read_text() in (root / home / ".ssh/authorized_keys").read_text()
    if imager:
        assert (root / "etc/imager").exists()
        network = root / "etc/netplan/90-edgemapo.yaml"
        assert yaml.safe_load(network.read_text())["network"]["wifis"]["wlan0"]["access-points"] == {
            SSID: {"password": KEY}
        }
    else:
        profile = configparser.ConfigParser()
        profile.read(network := root / "etc/NetworkManager/system-connections/edgemapo.nmconnection")
        assert bytes(map(int, profile["wifi"]["ssid"].split(";")[:-1])) == SSID.encode()
        assert profile["wifi-security"]["psk"] == KEY
    assert network.stat().st_mode & 0o777 == 0o600
    assert root.run("stat", "-c", "%a %U %G", "/etc/edgemapo/credential.json") == "640 root edgemapo\n"
    assert "video" in root.run("id", "edgemapo")
    as_service = ["setpriv", "--reuid=edgemapo", "--regid=edgemapo", "--init-groups"]
    place = json.loads(root.run(*as_service, "cat", "/etc/edgemapo/client.json"))["data"]
    assert root.run(*as_service, "cat", f"{place}/a: b?.csv") == "a,label\n1,2\n"
    assert "--kit" in root.run(*as_service, "edgemapo", "client", "--help")
    assert (root / "etc/systemd/system/multi-user.target.wants/edgemapo.service").is_symlink()


def test_a_device_that_is_flashed_under_another_name_keeps_nothing_of_the_first(tmp_path, fleet, card, root):
    def install(name, **data):
        flash(card("bookworm"), fleet=fleet, name=name, python=root.python, machine=platform.machine(), **data)
        root.run("bash", "/boot/firmware/firstrun.sh")
        assert f"as {name}" in (log := (tmp_path / "bootfs/edgemapo-first-boot.log").read_text()), log

    (data := tmp_path / "alice.csv").write_text("a,label\n1,2\n")
    install("alice", data=data)
    root.run("sh", "-c", "mkdir -p /var/lib/edgemapo; touch /var/lib/edgemapo/client.log /srv/edgemapo/mine.txt")
    install("bob")
    assert os.listdir(root / "srv/edgemapo") == ["mine.txt"] and not os.listdir(root / "var/lib/edgemapo")
    assert "alice" not in root.run("sh", "-c", "cat /etc/edgemapo/*")


def test_a_failed_first_boot_leaves_a_log_and_no_secret(fleet, card, root):
    flash(boot := card("bookworm"), fleet=fleet, name="pi", python="3.12" if root.python == "3.13" else "3.13")
    root.run("bash", "/boot/firmware/firstrun.sh")
    log = (boot / "edgemapo-first-boot.log").read_text()
    assert f"--python {root.python}" in log and "FAILED" in log
    assert not list(boot.glob("edgemapo-kit*")) and not (root / "opt/edgemapo").exists()


def test_doctor_under_sudo_has_only_the_service_users_rights(fleet, card, root, data_file):
    flash(card("bookworm"), fleet=fleet, name="pi", python=root.python, machine=platform.machine())
    root.run("bash", "/boot/firmware/firstrun.sh")
    root.run("install", "-d", "-m", "700", "/home/zoe")
    root.run("install", "-d", "-m", "755", "/srv/logs")
    for place in ("home/zoe/data.npz", "var/tmp/data.npz", "srv/edgemapo/data.npz", "srv/logs/today.csv"):
        (root / place).write_bytes(data_file.read_bytes())
        (root / place).chmod(0o600 if place.endswith(".csv") else 0o644)

    def finding(check, *options):
        findings = json.loads(root.run("sh", "-c", 'edgemapo doctor --json "$@" || true', "sh", *options))
        return next((each["passed"], each["text"]) for each in findings if each["check"] == check)

    assert finding("data")[0] is True
    for data, cause in {
        "/home/zoe/data.npz": "may not open /home/zoe.",
        "/srv/logs": "may not open /srv/logs/today.csv.",
        "/var/tmp/data.npz": "a /var/tmp of its own",
    }.items():
        passed, text = finding("data", "--data", data)
        assert passed is False and cause in text
    restored = "import os; from edgemapo.edge_client.doctor import doctor; doctor(); print(os.getuid(), os.getgid())"
    assert root.run("env", "PYTHONPATH=/opt/edgemapo/lib", "python3", "-PSc", restored) == "0 0\n"
    root.run("chgrp", "root", "/etc/edgemapo/credential.json")
    assert finding("kit")[0] is False


def test_ssh_installs_and_upgrades_a_device_that_then_trains(
    tmp_path, fleet, root, ssh_key, processes, bundle, data_file
):
    port = free_port()
    (root / "run/keys").write_text(ssh_key.read_text())
    root.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "/run/host")
    settings = [f"ListenAddress=127.0.0.1:{port}", "HostKey=/run/host", "AuthorizedKeysFile=/run/keys"]
    settings += ["StrictModes=no", "UsePAM=yes", "PasswordAuthentication=no"]
    processes.spawn([*root.enter, program("sshd"), "-De", "-f/dev/null", *(f"-o{line}" for line in settings)])
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(root / 'run/host.pub').read_text()}")
    config = tmp_path / "ssh_config"
    config.write_text(f"IdentityFile {tmp_path}/key\nUserKnownHostsFile {tmp_path}/known\nBatchMode yes\n")

    def listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    until(listening)
    target = f"ssh://root@127.0.0.1:{port}"
    flash(target, fleet=fleet, name="ann", data=data_file, options={"threads": 2}, ssh_config=config)
    credential = (root / "etc/edgemapo/credential.json").read_text()
    root.run("install", "-d", "-o", "edgemapo", "/var/lib/edgemapo")
    (state := root / "var/lib/edgemapo/kept").touch()
    (stale := root / "opt/edgemapo/lib/edgemapo/stale.py").touch()

    flash(target, fleet=fleet, name="ann", ssh_config=config)

    assert state.exists() and not stale.exists() and not list((root / "var/tmp").glob("edgemapo.*"))
    assert (root / "etc/edgemapo/credential.json").read_text() == credential
    assert json.loads((root / "etc/edgemapo/client.json").read_text())["threads"] == 2
    unit = (root / "etc/systemd/system/edgemapo.service").read_text()
    command = unit.partition("\nExecStart=")[2].partition("\n")[0].split()
    processes.spawn([*root.enter, "setpriv", "--reuid=edgemapo", "--regid=edgemapo", "--init-groups", *command])
    rounds = ["--rounds", 2, "--min-devices", 1, "--json"]
    result = run("serve", bundle.path, "--fleet", fleet, "--out", tmp_path / "run", *rounds)
    report = json.loads(result.stdout)
    assert report["rounds"] == 2 and report["devices"]["ann"]["model_digest"] == report["model_digest"]
