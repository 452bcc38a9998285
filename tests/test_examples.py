"""Every example runs as its README says, with no download, and prints a good result."""

import os
import re
import subprocess
import sys

import pytest

from support.paths import ROOT

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/run.py"))
PREDICTIONS = {
    "photos": ["A new circle: circle", "A new square: square", "A new triangle: triangle"],
    "sound": ["A new beep: beep", "A new knock: knock", "A new siren: siren"],
    "text": [
        "dim the lights in the study: lights",
        "lower the radiator in the hall: heating",
        "skip this jazz in the garage: music",
    ],
}


def printed_by(example, folder, *options):
    command = [sys.executable, ROOT / "examples" / example / "run.py", folder / "trial", *options]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub"), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_example_is_listed_and_tested():
    assert set(PREDICTIONS) == set(EXAMPLES) - {"anomalies"}
    index = (ROOT / "examples/README.md").read_text()
    assert [name for name in EXAMPLES if f"({name}/README.md)" not in index] == []


@pytest.mark.slow
@pytest.mark.parametrize("example", PREDICTIONS)
def test_a_classifier_learns_and_names_new_rows(example, tmp_path):
    score, *predictions = printed_by(example, tmp_path, "--tiny").splitlines()
    assert int(re.fullmatch(r"Accuracy on held-out \w+: (\d+)%", score)[1]) >= 90
    assert predictions == PREDICTIONS[example]


@pytest.mark.slow
def test_anomalies_score_above_every_normal_window(tmp_path):
    found = re.findall(r"of (\w+) windows: ([\d.]+) to ([\d.]+)", printed_by("anomalies", tmp_path))
    scores = {kind: (float(least), float(most)) for kind, least, most in found}
    assert min(scores["faulty"]) > max(scores["normal"])
