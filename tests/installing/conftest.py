import shutil
import subprocess

import pytest
from uv import find_uv_bin

from support.paths import ROOT
from support.processes import program

LITTER = (
    "edge_client/phone/node_modules/library/script.py",
    "core/__pycache__/errors.cpython-314.pyc",
    "flashing/on_device/__pycache__/install.cpython-314.pyc",
    "runs/demo/notes.py",
)


@pytest.fixture(scope="session")
def tracked():
    """The names of the checkout's files, committed or not, without those that git ignores."""
    listed = subprocess.check_output([program("git"), "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    return {name for name in listed.splitlines() if (ROOT / name).is_file()}


@pytest.fixture(scope="session")
def checkout(tracked, tmp_path_factory):
    """A copy of the checkout as a git repository, with what working in it leaves behind."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in tracked:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm copy"):
        subprocess.run([program("git"), *command.split()], cwd=copy, check=True)
    for name in LITTER:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).touch()
    return copy


@pytest.fixture(scope="session")
def dist(checkout, tmp_path_factory):
    """The folder of an sdist and a wheel. Both are built straight from the checkout, as `pip install .` does."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([find_uv_bin(), "build", "--quiet", "--sdist", "--wheel", "-o", folder], cwd=checkout, check=True)
    return folder
