"""The background threads, with sensors that work, fail and hang."""

import os
from contextlib import closing

import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import serve
from edgemapo.core.errors import UserError
from edgemapo.edge_client.doctor import energy_finding
from edgemapo.edge_client.meters.energy import find_meter
from edgemapo.edge_client.meters.sampling import run_command
from edgemapo.edge_client.meters.sensors import Condition, Sensors
from support.fleets import enrolled_kit, kit_client
from support.processes import program, until

HWMON = "sys/class/hwmon/hwmon1"


def hang(path):
    """A read from a pipe with no writer blocks, like one from a stuck bus."""
    os.mkfifo(pipe := path.with_name("pipe"))
    pipe.replace(path)


def test_choices(tmp_path, put, caplog):
    assert find_meter(root=tmp_path) is None and not caplog.text
    put(HWMON, name="ina219", power1_input=1)
    assert find_meter("none", root=tmp_path) is None
    assert find_meter("rapl", root=tmp_path) is None and "no rapl energy meter" in caplog.text
    with pytest.raises(UserError, match="ina219"):
        find_meter("ina", root=tmp_path)
    with pytest.raises(UserError, match="shunt"):
        find_meter(shunt_ohms=float("nan"), root=tmp_path)


def test_a_meter_outlives_a_failure_and_answers_while_its_sensor_hangs(tmp_path, put, caplog):
    put(HWMON, name="ina226", power1_input=3_000_000)
    with closing(find_meter(root=tmp_path)) as meter:
        until(lambda: meter.reading().joules)
        put(HWMON, power1_input="garbage")
        until(lambda: "Training goes on" in caplog.text)
        before = meter.reading()
        put(HWMON, power1_input=3_000_000)
        until(lambda: meter.reading() > before)
        hang(sensor := tmp_path / HWMON / "power1_input")
        with sensor.open("w"):  # opens once the sampler is reading
            joules, metered_s = meter.reading()
            meter.close()
    assert joules == pytest.approx(3 * metered_s)


def test_a_sensor_that_hangs_from_the_start_is_passed_over(tmp_path, put, monkeypatch, caplog):
    monkeypatch.setattr("edgemapo.edge_client.meters.energy._PROBE_S", 0.5)
    put("proc/device-tree", model="Raspberry Pi Zero 2 W Rev 1.0")
    put(HWMON, name="ina219")
    hang(tmp_path / HWMON / "power1_input")
    with closing(find_meter(root=tmp_path)) as meter:
        assert meter.source.estimated and "does not answer" in caplog.text
    (tmp_path / HWMON / "power1_input").write_text("1")


def test_a_command_that_hangs_is_given_up(command, monkeypatch):
    monkeypatch.setattr("edgemapo.edge_client.meters.sampling.COMMAND_TIMEOUT_S", 0.1)
    command("termux-battery-status", "sleep 1000")
    with pytest.raises(TimeoutError):
        run_command("termux-battery-status")


def test_a_pi_on_a_battery(tmp_path, put, command):
    put("proc/device-tree", model="Raspberry Pi 4 Model B")
    put("sys/class/thermal/thermal_zone0", type="cpu-thermal", temp=48_300)
    put("sys/class/power_supply/ups", type="Battery", status="Discharging", capacity=17)
    command("vcgencmd", "echo throttled=0x50005")
    with closing(Sensors(tmp_path, period_s=0.02)) as sensors:
        until(lambda: sensors.condition() == Condition(48.3, 0x50005, 17))
        put("sys/class/power_supply/ups", status="Charging")
        command("vcgencmd", "echo error=1; exit 1")
        until(lambda: sensors.condition() == Condition(48.3, None, None))


@pytest.mark.parametrize(("plugged", "percent"), [("UNPLUGGED", 64), ("PLUGGED_USB", None)])
def test_a_phone(plugged, percent, tmp_path, command):
    command("termux-battery-status", f"""echo '{{"percentage": 64, "plugged": "{plugged}", "temperature": "31.5"}}'""")
    with closing(Sensors(tmp_path)) as sensors:
        until(lambda: sensors.condition() == Condition(31.5, None, percent))


def test_doctor_names_the_meter_or_the_fix(tmp_path, put, command):
    assert "fleet plug" in energy_finding("auto", 0, tmp_path).text
    assert energy_finding("pmc", 0, tmp_path).passed is False
    put("proc/device-tree", model="Raspberry Pi 5 Model B")
    command("vcgencmd", "echo Cannot open /dev/vcio; exit 255")
    _, passed, text = energy_finding("auto", 0, tmp_path)
    assert passed is None and "`estimate` estimates" in text and "`video` group" in text
    put(HWMON, name="ina219", power1_input=1, shunt_resistor=100_000)
    _, passed, text = energy_finding("auto", 0, tmp_path)
    assert passed and "`ina219` measures" in text


@pytest.mark.slow
def test_a_device_trains_although_its_meter_hangs(bundle, data_file, processes, tmp_path, command):
    command("termux-battery-status", "exec sleep 20")
    program("mosquitto")
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    client = processes.start(*kit_client(enrolled_kit(fleet, "ann", tmp_path, data_file, meter="termux"), "--once"))
    result = serve(bundle.path, tmp_path / "run", fleet=fleet.folder, rounds=3, min_devices=1)
    assert result["rounds"] == 3 and result["devices"]["ann"]["energy_joules"] is None
    assert "gave no answer" in client.log.read_text()
