import os

import numpy as np
import pytest
from hypothesis import settings

from edgemapo.aggregator.brokers.embedded import embedded_broker, free_port
from edgemapo.export.exporter import export
from support.brokers import Mosquitto
from support.processes import Processes
from support.task import blobs, tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return export(tiny_model(), tmp_path_factory.mktemp("bundle") / "tiny.bundle", data=blobs(), batch_rows=16)


@pytest.fixture(scope="session")
def data_file(tmp_path_factory):
    path, table = tmp_path_factory.mktemp("data") / "blobs.npz", blobs()
    np.savez(path, x=table.x, y=table.y, device=table.device, is_test=table.is_test)
    return path


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture(params=["amqtt", "mosquitto"])
def broker(request):
    if request.param == "mosquitto":
        yield request.getfixturevalue("mosquitto").url
    else:
        with embedded_broker(free_port()) as address:
            yield str(address)
