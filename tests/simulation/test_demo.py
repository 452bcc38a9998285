import json
import os
import shutil
import subprocess
import sys

import pytest

from edgemapo.simulation.smartwatch import window_starts
from support.conversation import digests
from support.paths import ROOT
from support.processes import program, run


def test_held_out_windows_overlap_no_training_window():
    for length in range(600, 3000, 37):
        train, test = window_starts(length)
        assert train[-1] + 128 <= test[0] and test[-1] + 128 <= length


def test_the_demo_learns_on_few_bytes_and_little_memory(tmp_path):
    result = json.loads(run("demo", "--out", tmp_path, "--json", check=True).stdout)
    assert result["accuracy"] >= 0.91 and len(result["devices"]) == 10
    assert digests(result) == {result["model_digest"]}
    for device in result["devices"].values():
        assert 50 * device["bytes_up"] <= 200 * 4 * result["parameters"]
        assert device["peak_rss_bytes"] <= 85 * 2**20
    assert json.loads(run("report", tmp_path, "--json").stdout) == result
    assert f"Accuracy {result['accuracy']:.1%}" in run("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("modules", "banned"),
    [
        ("cli.main edge_client.client edge_client.engine.onnx", "torch typer rich pydantic sqlite3 amqtt cryptography"),
        ("cli.app simulation.demo simulation.simulator aggregator.serve", "torch onnx"),
    ],
)
def test_what_each_side_never_imports(modules, banned):
    code = "".join(f"import edgemapo.{name};" for name in modules.split()) + "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "numpy" in loaded and not set(banned.split()) & set(loaded)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_runs_the_demo_beside_a_users_own_modules(source, tmp_path):
    git, copy, home = program("git"), tmp_path / "copy", tmp_path / "home"
    listed = subprocess.check_output([git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if source == "git":
        for command in (
            "init -q",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -qm copy",
        ):
            subprocess.run([git, *command.split()], cwd=copy, check=True)
        package = f"git+file://{copy}"
    else:
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, copy], check=True, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    subprocess.run([programs / "pip", "install", "-q", "-c", ROOT / "requirements.lock", package], check=True)
    shutil.rmtree(copy)
    home.mkdir()
    for name in ("models", "export", "core", "cli"):
        (home / f"{name}.py").write_text("raise SystemExit('the user module was imported')")
    options = {
        "cwd": home,
        "capture_output": True,
        "text": True,
        "env": os.environ | {"PYTHONPATH": str(home)},
    }
    demo = subprocess.run([programs / "edgemapo", "demo", "--out", "run", "--rounds=3", "--json"], **options)
    assert json.loads(demo.stdout)["rounds"] == 3
    export = subprocess.run([programs / "edgemapo", "export", "motion", "--out", "b"], **options)
    assert export.returncode == 1 and "[export]" in export.stderr
