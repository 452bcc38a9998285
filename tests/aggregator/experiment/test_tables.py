"""Pooling and escaping, on the stores of simulated runs to which devices' words and readings are added."""

import csv
import json
import subprocess

import pytest
from markdown_it import MarkdownIt

from edgemapo.aggregator.experiment.plan import read_plan
from edgemapo.aggregator.experiment.results import Outcome, results, run_folder
from edgemapo.aggregator.experiment.tables import write_tables
from edgemapo.aggregator.store.database import write_run
from edgemapo.aggregator.store.tables.stages import Portion
from edgemapo.core.protocol.messages import EnergySource
from edgemapo.simulation.simulator import simulate
from support.databases import sql
from support.processes import program

BOARD = r"=1+1|<b>[a](b) *c* `d` &amp; \input{none} %#$_^~ é板"


@pytest.fixture(scope="module")
def out(tmp_path_factory, bundle, data_file):
    """ann and bo are measured, cy is estimated by a source of the same name, and di has no meter."""
    out = tmp_path_factory.mktemp("experiment")
    (out / "plan.toml").write_text(f'bundle = "{bundle.path}"\nseeds = [1, 2]\nrounds = 2')
    plan = read_plan(out / "plan.toml")
    for run in plan.runs:
        simulate(bundle.path, data_file, run_folder(out, run.name), **vars(run.settings))
        folder = run_folder(out, run.name)
        sql(folder, "UPDATE devices SET json = json_set(json, '$.board', ?, '$.boot', 7)", f"{BOARD}\nx")
        sql(folder, "UPDATE answers SET throttled = iif(device = 'ann', 4, 0) WHERE device != 'di'")
        with write_run(folder, bundle, {}, simulated=True) as store:
            for name, joules in (("ann", 10), ("bo", 30), ("cy", 1000)):
                source = EnergySource(name="meter", covers="board", estimated=name == "cy")
                for stage, spent in (("training", joules * run.settings.seed), ("idling", 100)):
                    store.energy.add(1, name, source, Portion(stage), joules=spent, metered_s=5, idle_watts=None)
            store.commit()
    write_tables(results(plan, out, {run.name: Outcome("finished") for run in plan.runs}), out)
    return out


def test_estimates_stand_apart_and_unknown_stays_unknown(out):
    figures = json.loads((out / "results.json").read_text())["figures"]
    joules = {each["estimated"]: each for each in figures if each["figure"] == "energy_joules"}
    assert (joules[False]["mean"], joules[False]["sd"]) == pytest.approx((130, 200**0.5))  # of 120 and 140
    assert (joules[True]["mean"], joules[None]["mean"]) == (1600, None)
    text = (out / "results.md").read_text()
    assert "| measured | meter (board) | 30.0 ± 14.1 | unknown |" in text and "| estimated |" in text
    assert [each["mean"] for each in figures if each["figure"] == "throttled_share"] == [pytest.approx(1 / 3)]


def test_methods_are_compared_by_training_and_the_other_stages_stand_apart(out):
    training, others = (out / "results.md").read_text().split("## Other bytes")
    assert "| 30.0 ± 14.1 |" in training and "130.0" not in training
    assert "| Idling | 100.0 ± 0.0 |" in others and "| Whole run | 130.0 ± 14.1 |" in others
    with (out / "stages.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["figure"], row["estimated"]) == ("energy_joules", "False")]
    assert {row["stage"]: row["mean"] for row in rows} == dict(
        setup="", profiling="0.0", idling="100.0", training="30.0"
    )


def test_a_reused_process_and_throttling_are_named(out):
    found = json.loads((out / "results.json").read_text())
    assert [run["fresh_processes"] for run in found["runs"]] == [True, False]
    assert "seed 2, had no fresh process on ann, bo, cy, di." in " ".join(found["notes"])
    assert "seed 1, saw throttling on ann." in " ".join(found["notes"])


def test_a_boards_name_stays_text_in_csv_and_markdown(out):
    with (out / "results.csv").open(newline="") as file:
        (board,) = {row["board"] for row in csv.DictReader(file)} - {""}
    assert board.startswith(f"'{BOARD}")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((out / "results.md").read_text())
    inline = [token.children for token in tokens if token.children]
    assert {child.type for children in inline for child in children} == {"text"}
    assert f"{BOARD} x" in ["".join(child.content for child in children) for children in inline]


def test_a_boards_name_stays_text_in_latex(out):
    (out / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{results}\end{document}")
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    compiled = subprocess.run(command, cwd=out, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert r"\textbackslash{}input\{none\} \%\#\$\_" in (out / "results.tex").read_text()
