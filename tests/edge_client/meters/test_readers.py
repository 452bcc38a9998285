"""Each reader against joules worked out by hand.

pmic_read_adc.txt is a loaded Pi 5's output, as published by the jfikar/RPi5-power project. The rest follows the
kernel's and Termux's formats.
"""

import json
from pathlib import Path

import pytest
from pytest import approx

from edgemapo.edge_client.meters.energy import Integrator, find_gauge
from edgemapo.edge_client.meters.gauges.gauge import Machine

HWMON, RAPL, SUPPLY = "sys/class/hwmon/hwmon3", "sys/class/powercap/intel-rapl", "sys/class/power_supply"


class Bench:
    """The meter that `auto` finds, on a clock that the test moves."""

    def __init__(self, root, shunt_ohms=0.0):
        self.gauge, faults = find_gauge("auto", Machine(root, shunt_ohms))
        assert self.gauge and not faults
        self.source, self.now_s, self.cpu_s = self.gauge.source, 0.0, 0.0
        self.integrator = Integrator(self.gauge, lambda: self.now_s, lambda: self.cpu_s)
        self.integrator.sample()

    def after(self, seconds, cpu_s=0.0):
        self.now_s, self.cpu_s = self.now_s + seconds, self.cpu_s + cpu_s
        self.integrator.sample()
        return self.integrator.tally.reading


def test_pmic_pairs_rails_by_name(tmp_path, put, command):
    put("proc/device-tree", model="Raspberry Pi 5 Model B Rev 1.0\0")
    command("vcgencmd", f"cat '{Path(__file__).with_name('pmic_read_adc.txt')}'")
    bench = Bench(tmp_path)
    assert bench.after(2) == approx((2 * 10.7999, 2), abs=2e-4)
    assert (bench.source.name, bench.source.estimated) == ("pmic", False)


@pytest.mark.parametrize("chip", ["ina219", "ina226"])
def test_ina2xx_reads_microwatts_and_corrects_the_shunt(chip, tmp_path, put):
    put("sys/class/hwmon/hwmon0", name="cpu_thermal")
    put(HWMON, name=chip, power1_input=30_000_000, curr1_input=-6000, shunt_resistor=10_000)
    trusting, corrected = Bench(tmp_path), Bench(tmp_path, shunt_ohms=0.1)
    put(HWMON, power1_input=50_000_000)
    assert corrected.after(2) == approx(((3 + 5) / 2 * 2, 2)) and not corrected.gauge.caveat
    assert trusting.after(2) == approx((80, 2)) and "10 times high" in trusting.gauge.caveat


def test_ina3221_sums_connected_channels_whatever_their_sign(tmp_path, put):
    put(HWMON, name="ina3221", in1_input=4084, curr1_input=87, in2_input=4224, curr2_input=-150)
    put(HWMON, in3_label="NC", in3_input=5000, curr3_input=999, shunt1_resistor=10_000, shunt2_resistor=100_000)
    assert Bench(tmp_path).after(1).joules == approx(0.355308 + 0.6336)
    assert Bench(tmp_path, shunt_ohms=0.1).after(1).joules == approx(0.0355308 + 0.6336)


def test_a_jetson_counts_its_input_rail_alone(tmp_path, put):
    put("proc/device-tree", model="NVIDIA Jetson Orin Nano Developer Kit")
    put(HWMON, name="ina3221", in1_label="VDD_IN", in1_input=5000, curr1_input=1200)
    put(HWMON, in2_label="VDD_SOC", in2_input=5000, curr2_input=300)
    assert (bench := Bench(tmp_path)).after(2) == approx((12, 2)) and bench.source.name == "jetson"


@pytest.mark.parametrize(
    ("model", "labels", "counted"),
    [
        ("AGX Orin", ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "NC", "VDDQ_VDD2_1V8AO"], 3),
        ("AGX Xavier", ["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"], 6),
        ("AGX Thor", ["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"], 3),
    ],
)
def test_a_jetson_with_no_input_rail_counts_no_load_twice(model, labels, counted, tmp_path, put):
    put("proc/device-tree", model=f"NVIDIA Jetson {model} Developer Kit")
    for index, label in enumerate(labels):
        chip, k = f"sys/class/hwmon/hwmon{index // 3}", index % 3 + 1
        put(chip, name="ina3221", **{f"in{k}_label": label, f"in{k}_input": 5000, f"curr{k}_input": 200})
    assert (bench := Bench(tmp_path)).after(1).joules == approx(counted)
    assert bench.source.covers == ", ".join(labels[:counted])


def test_jetpack_4_reads_milliwatts(tmp_path, put):
    chip = "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0"
    put(chip, rail_name_0="GPU", in_power0_input=400, rail_name_1="CPU", in_power1_input=1100)
    assert Bench(tmp_path).after(2).joules == approx(3)
    put(chip, rail_name_2="POM_5V_IN", in_power2_input=2500)
    assert Bench(tmp_path).after(2).joules == approx(5)


def test_rapl_wraps_survives_a_reset_and_counts_no_zone_twice(tmp_path, put):
    def counters(energy_uj):
        for zone, name in {":0": "package-0", ":0:0": "core", ":1": "psys", "-mmio:0": "package-0"}.items():
            put(RAPL + zone, name=name, energy_uj=energy_uj, max_energy_range_uj=262_143_999_938)

    counters(262_133_999_938)
    bench = Bench(tmp_path)
    for energy_uj, expected in [
        (20_000_000, (30, 1)),
        (45_000_000, (55, 2)),
        (1_000_000, (55, 2)),
        (9_000_000, (63, 3)),
    ]:
        counters(energy_uj)
        assert bench.after(1) == approx(expected)


def test_a_battery_counts_only_while_it_powers_the_machine(tmp_path, put):
    put(f"{SUPPLY}/mouse", type="Battery", scope="Device", status="Discharging", power_now=9_000_000)
    put(f"{SUPPLY}/BAT0", type="Battery", status="Discharging", current_now=-500_000, voltage_now=12_000_000)
    bench = Bench(tmp_path)
    assert bench.after(10) == approx((60, 10))
    put(f"{SUPPLY}/AC", type="Mains", online=1)
    assert bench.after(10) == approx((60, 10))
    put(f"{SUPPLY}/AC", online=0)
    put(f"{SUPPLY}/BAT0", power_now=8_000_000)
    assert bench.after(10) == approx((60, 10))
    assert bench.after(10) == approx((140, 20))


@pytest.mark.parametrize(
    ("status", "watts", "estimated"),
    [
        ({"current": -394, "status": "DISCHARGING"}, 0.394 * 3.85, True),
        ({"current": 232, "status": "NOT_CHARGING"}, 0.232 * 3.85, True),
        ({"current": -900_000, "voltage": 4100}, 3.69, False),
        ({"current": -1100, "voltage": 4100}, 4.51, False),
        ({"current": 500_000, "voltage": 3000}, 0.5 * 3.85, True),
        ({"current": 500_000, "voltage": 4000}, 0.5 * 3.85, True),
        ({"current": 500_000, "voltage": -1000}, 0.5 * 3.85, True),
        ({"current": 500_000, "voltage": 4.2}, 2.1, False),
        ({"current": 500_000, "voltage": 4}, 0.5 * 3.85, True),
        ({"current": -252, "plugged": "PLUGGED_AC"}, 0, True),
    ],
)
def test_termux_units_and_signs(status, watts, estimated, tmp_path, command):
    command("termux-battery-status", f"echo '{json.dumps({'plugged': 'UNPLUGGED'} | status)}'")
    bench = Bench(tmp_path)
    assert bench.after(5) == approx((5 * watts, 5 * bool(watts))) and bench.source.estimated == estimated


def test_a_phone_that_measures_its_voltage_may_pass_through_a_whole_volt(tmp_path, command):
    def show(voltage):
        status = {"plugged": "UNPLUGGED", "current": 1_000_000, "voltage": voltage}
        command("termux-battery-status", f"echo '{json.dumps(status)}'")

    show(4002)
    bench = Bench(tmp_path)
    show(4000)
    assert bench.after(5).joules == approx(5 * 4.001) and not bench.source.estimated


@pytest.mark.parametrize("current", [0, -(2**31)])
def test_a_phone_that_hides_its_current_has_no_meter(current, tmp_path, command):
    command("termux-battery-status", f"echo '{json.dumps({'plugged': 'UNPLUGGED', 'current': current})}'")
    gauge, (fault,) = find_gauge("auto", Machine(tmp_path))
    assert not gauge and "does not report its current" in fault


def test_a_known_board_gets_a_labelled_estimate(tmp_path, put):
    put("proc/device-tree", model="Raspberry Pi 4 Model B Rev 1.4")
    gauge = Bench(tmp_path).gauge
    assert gauge.source.estimated and gauge.idle_watts == 2.7
    assert gauge.joules([1.0], [11.0], 10) == approx(27 + 37 / 4)  # one core of four, for 10 s


def test_no_energy_is_made_up_across_a_failure_or_a_gap(tmp_path, put):
    put(HWMON, name="ina219", power1_input=2_000_000)
    bench = Bench(tmp_path)
    put(HWMON, power1_input="")
    with pytest.raises(ValueError):
        bench.after(1)
    put(HWMON, power1_input=2_000_000)
    assert [bench.after(seconds) for seconds in (1, 600, 1)] == [(0, 0), (0, 0), (2, 1)]


def test_the_idle_level_comes_only_from_rest(tmp_path, put):
    put(HWMON, name="ina219", power1_input=6_000_000)
    bench = Bench(tmp_path)
    for _ in range(20):
        bench.after(1, cpu_s=0.9)
    assert bench.integrator.tally.idle_watts is None
    put(HWMON, power1_input=2_000_000)
    for _ in range(4):
        bench.after(1)
    assert bench.integrator.tally.idle_watts == approx(2)
