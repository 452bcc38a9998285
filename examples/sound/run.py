"""Record some sounds, train a small CNN on four simulated devices, and name new sounds."""

import argparse
import wave
from pathlib import Path

import numpy as np

import edgemapo

SOUNDS = ("beep", "knock", "siren")
random = np.random.default_rng(0)


def record(sound: str, path: Path) -> Path:
    """Write a noisy WAV file, of some rate, length and pitch."""
    rate_hz, pitch_hz = int(random.choice([8000, 16000, 22050])), random.uniform(600, 1200)
    time_s = np.arange(0, random.uniform(0.5, 0.7), 1 / rate_hz)
    phase, noise = 2 * np.pi * pitch_hz * time_s, random.uniform(-1, 1, len(time_s))
    signal = {
        "beep": np.sin(phase),
        "knock": noise * np.exp(-60 * (time_s % 0.2)),
        "siren": np.sin(phase + 60 * np.sin(2 * np.pi * 8 * time_s)),
    }[sound]
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate_hz)
        file.writeframes((16000 * signal + 200 * noise).astype(np.int16).tobytes())
    return path


def main(folder: Path) -> None:
    sounds, bundle, run = folder / "sounds", folder / "model.bundle", folder / "run"
    for sound in SOUNDS:
        for number in range(50):
            record(sound, sounds / sound / f"{number}.wav")

    edgemapo.export_model(f"{Path(__file__).with_name('model.py')}:build", bundle, data=sounds)
    report = edgemapo.simulate(bundle, sounds, run, devices=4, rounds=10)
    print(f"Accuracy on held-out sounds: {report['accuracy']:.0%}")

    trained = edgemapo.trained_model(run)
    for sound in SOUNDS:
        print(f"A new {sound}: {trained.labels(record(sound, folder / f'new-{sound}.wav'))[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the sounds, the bundle and the run")
    parser.add_argument("--tiny", action="store_true", help="changes nothing, since this model is tiny already")
    main(parser.parse_args().folder)
