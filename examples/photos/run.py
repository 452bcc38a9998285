"""Draw some photos, fit a new head to them on four simulated devices, and name the shapes in new photos."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import edgemapo

SIDE = 112
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # as DINOv2 was trained with
SHAPES = {"circle": (60, "orangered"), "square": (4, "seagreen"), "triangle": (3, "royalblue")}  # corners, colour
random = np.random.default_rng(0)


def draw(shape: str) -> Image.Image:
    corners, colour = SHAPES[shape]
    photo = Image.fromarray(random.integers(180, 256, (SIDE, SIDE, 3), np.uint8))
    circle = (*random.uniform(40, SIDE - 40, 2), random.uniform(30, 40))
    ImageDraw.Draw(photo).regular_polygon(circle, corners, rotation=random.uniform(0, 360), fill=colour)
    return photo


def main(folder: Path, *, tiny: bool) -> None:
    photos, bundle, run = folder / "photos", folder / "model.bundle", folder / "run"
    for shape in SHAPES:
        (photos / shape).mkdir(parents=True, exist_ok=True)
        for number in range(80):
            draw(shape).save(photos / shape / f"{number}.jpg")

    model = f"{Path(__file__).with_name('model.py')}:{'build_tiny' if tiny else 'build'}"
    edgemapo.export_model(model, bundle, data=photos, image_size=SIDE, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    report = edgemapo.simulate(bundle, photos, run, devices=4, rounds=3)
    print(f"Accuracy on held-out photos: {report['accuracy']:.0%}")

    trained = edgemapo.trained_model(run)
    for shape in SHAPES:
        pixels = np.asarray(draw(shape)).transpose(2, 0, 1)  # channels first
        print(f"A new {shape}: {trained.labels([pixels])[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the photos, the bundle and the run")
    parser.add_argument("--tiny", action="store_true", help="use a tiny random model, and download nothing")
    main(**vars(parser.parse_args()))
