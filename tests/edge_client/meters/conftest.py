import pytest


@pytest.fixture
def put(tmp_path):
    """Write files under a stand-in for the root folder."""

    def put(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (aside := tmp_path / "aside").write_text(f"{value}\n")
            aside.replace(tmp_path / folder / name)

    return put


@pytest.fixture
def command(tmp_path, put, monkeypatch):
    """Make a shell script that is found first on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    def command(name, script):
        put("bin", **{name: f"#!/bin/sh\n{script}"})
        (tmp_path / "bin" / name).chmod(0o755)

    return command
