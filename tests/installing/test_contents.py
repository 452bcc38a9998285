"""What the wheel and the sdist hold. The expectation comes from git, so a new folder cannot be forgotten."""

import tarfile
import zipfile

import pytest

pytestmark = pytest.mark.slow

NOT_INSTALLED = ("tests/", "benchmarks/", "docs/", "examples/", ".ci/")


@pytest.fixture(scope="module")
def installed(tracked):
    def is_installed(name):
        if "/" not in name:
            return name.endswith(".py") or name == "py.typed"
        if name.startswith("edge_client/phone/"):
            return name.startswith("edge_client/phone/dist/")
        return not name.startswith(NOT_INSTALLED)

    return set(filter(is_installed, tracked))


def test_the_wheel_holds_the_product_and_nothing_else(dist, installed):
    (wheel,) = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {f"edgemapo/{name}" for name in installed}


def test_the_sdist_holds_the_product_and_what_builds_it(dist, installed):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {each.name.partition("/")[2] for each in archive if each.isfile() and ".egg-info/" not in each.name}
    assert names == installed | {"LICENSE", "MANIFEST.in", "PKG-INFO", "README.md", "pyproject.toml", "setup.cfg"}
