"""Profiles the reference models, and prints the table of docs/reference/metering.md.

Run it with a CPU-only build of PyTorch installed: a CUDA build doubles PyTorch's memory.
"""

import tempfile
from pathlib import Path

from edgemapo.edge_client.profile import profile
from edgemapo.export.exporter import export

MODELS = ("motion", "cnn-11k", "mlp-200k", "cnn-1.7m", "mlp-27m")


def main() -> None:
    print(
        "| Model | Inference | Plain SGD | MAPO, ours | MAPO, paper | PyTorch | Paper, low to high k | Its step, ms |"
    )
    print("|---" * 8 + "|")
    notes = []
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            result = profile(export(model, Path(folder, "b")).path)
        cases = {case["name"]: case for case in result["cases"]}
        peaks = {name: f"{case['peak_rss_bytes'] / 2**20:.0f}" for name, case in cases.items()}
        few, *_, many = (name for name in cases if name.startswith("paper"))
        cells = [model, *(peaks[name] for name in ("inference", "sgd", "default", "paper", "pytorch"))]
        cells.append(f"{peaks[few]} to {peaks[many]} (k = {cases[few]['k']:,} to {cases[many]['k']:,})")
        cells.append(" to ".join(f"{1e3 * cases[name]['step_s']:.3g}" for name in (few, many)))
        print("| " + " | ".join(cells) + " |", flush=True)
        notes += [f"{model}: {each['claim']}: {each['holds']}. {each['text']}" for each in result["verdicts"]]
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
