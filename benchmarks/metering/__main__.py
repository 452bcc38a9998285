"""What metering costs, against a round's CPU time and the client's memory. Linux only."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgemapo.core.mqtt.link import Traffic
from edgemapo.edge_client.meters.energy import find_meter
from edgemapo.edge_client.meters.memory import status_bytes
from edgemapo.edge_client.meters.meter import Meter
from edgemapo.edge_client.meters.sensors import Sensors
from edgemapo.simulation.demo import demo

TARGET_SHARE, TARGET_MIB = 0.02, 3
_ROUNDS = 300
_FILES = {"hwmon/hwmon0/name": "ina219", "hwmon/hwmon0/power1_input": "5000000", "thermal/thermal_zone0/temp": "50000"}
_FILES |= {"hwmon/hwmon0/in1_input": "5000", "hwmon/hwmon0/curr1_input": "1000"}


def meter_rounds(round_s: float) -> None:
    """Prints CPU seconds a round and bytes, with an INA219 and a thermometer stood in for by files."""
    with tempfile.TemporaryDirectory() as root:
        for name, text in _FILES.items():
            (path := Path(root, "sys/class", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        before_bytes = status_bytes("VmRSS") or 0
        meter = Meter(Traffic(), find_meter("auto", 0, Path(root)), Sensors(Path(root)))
        assert meter.energy
        start_s = time.process_time()  # counts the sampler's thread, and the sleeps too
        for _ in range(_ROUNDS):
            time.sleep(round_s)
            meter.switch("catch_up")
            meter.switch("work")
            meter.usage()
        print((time.process_time() - start_s) / _ROUNDS, (status_bytes("VmRSS") or 0) - before_bytes)


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        devices = demo(out, rounds=100)["devices"].values()
    round_s = sum(device["cpu_s"] for device in devices) / sum(device["updates"] for device in devices)
    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.metering", str(round_s)])
    cost_s, cost_bytes = map(float, printed.split())
    print(f"A round of the demo takes {1e3 * round_s:.1f} ms of CPU, and metering it {1e6 * cost_s:.0f} us:")
    print(
        f"{cost_s / round_s:.2%} (target {TARGET_SHARE:.0%}), and {cost_bytes / 2**20:.2f} MiB (target {TARGET_MIB})."
    )


if __name__ == "__main__":
    meter_rounds(float(sys.argv[1])) if sys.argv[1:] else main()
