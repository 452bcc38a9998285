import pytest

import edgemapo
from support.pretrained import frozen_model
from support.task import blobs


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    return edgemapo.export_model(frozen_model(), tmp_path_factory.mktemp("frozen") / "b", data=blobs(), sweep=[])
