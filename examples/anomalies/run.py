"""Train an autoencoder on four pumps' unlabelled logs, and score normal and faulty windows. Usage: run.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from torch import nn

import edgemapo

SENSORS, WINDOW = ("temperature", "current", "vibration"), 16
random = np.random.default_rng(0)


def readings(lines: int) -> np.ndarray:
    """(lines, sensors) of a healthy pump, whose sensors all follow its load."""
    load = np.sin(np.arange(lines) / 8 + random.uniform(0, 2 * np.pi))[:, None]
    return [40, 3, 0.5] + (load + random.normal(0, 0.05, (lines, 3))) * [5, 1, 0.2]


def write_logs(path: Path) -> None:
    lines = [f"device,{','.join(SENSORS)}"]
    for pump in range(4):
        lines += [f"pump-{pump}," + ",".join(f"{value:.3f}" for value in line) for line in readings(600)]
    path.write_text("\n".join(lines) + "\n")


def autoencoder() -> nn.Module:
    size = len(SENSORS) * WINDOW
    return nn.Sequential(nn.Flatten(), nn.Linear(size, 8), nn.Tanh(), nn.Linear(8, size))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    data, bundle, run = folder / "pumps.csv", folder / "pumps.bundle", folder / "run"
    write_logs(data)
    edgemapo.export_model(f"{__file__}:autoencoder", bundle, data=data, task="reconstruction", window=WINDOW)
    edgemapo.simulate(bundle, data, run, rounds=30)

    normal = np.stack([readings(WINDOW).T for _ in range(50)])  # (rows, sensors, time), in the sensors' own units
    faulty = normal.copy()
    faulty[:, 2] += random.normal(0, 0.15, (50, WINDOW))  # a worn bearing rattles
    model = edgemapo.trained_model(run)
    for name, rows in (("normal", normal), ("faulty", faulty)):
        scores = model.anomaly_scores(rows)
        print(f"Anomaly scores of {name} windows: {scores.min():.3f} to {scores.max():.3f}, mean {scores.mean():.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
