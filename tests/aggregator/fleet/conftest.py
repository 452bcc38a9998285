import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from support.processes import program


@pytest.fixture
def fleet(tmp_path):
    program("mosquitto")
    return init(tmp_path / "my fleet", ["127.0.0.1"], port=free_port())
