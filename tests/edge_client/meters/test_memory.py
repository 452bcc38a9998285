import sys

import pytest

from edgemapo.edge_client.meters.memory import available_bytes, resident_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="compares with /proc")
def test_a_system_without_proc_still_knows_its_memory(tmp_path):
    assert resident_bytes(root=tmp_path) == pytest.approx(resident_bytes(), rel=0.1)
    with open("/proc/meminfo") as lines:
        kib = {line.split(":")[0]: int(line.split()[1]) for line in lines}
    assert available_bytes(root=tmp_path) == pytest.approx(1024 * kib["MemAvailable"], rel=0.25)
