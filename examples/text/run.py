"""Write some requests, fit a new head to them on four simulated devices, and name the topics of new requests."""

import argparse
import csv
import itertools
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import edgemapo

OPENINGS = ("please", "could you", "now", "kindly", "would you")
ROOMS = ("kitchen", "hall", "bedroom", "garage", "study")
ACTIONS = {
    "lights": ("dim the lamp", "switch on the lights", "brighten the lamp", "turn off the lights"),
    "heating": ("raise the temperature", "switch on the radiator", "lower the temperature", "turn off the radiator"),
    "music": ("play some jazz", "skip this song", "play another song", "turn off the jazz"),
}
NEW_REQUESTS = ("dim the lights in the study", "lower the radiator in the hall", "skip this jazz in the garage")


def write_tokenizer(texts: list[str], path: Path) -> Path:
    """One token for each word. Only the tiny model needs it: export finds a pretrained model's own."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"]))
    tokenizer.save(str(path))
    return path


def main(folder: Path, *, tiny: bool) -> None:
    requests, bundle, run = folder / "requests.csv", folder / "model.bundle", folder / "run"
    topics = {
        f"{opening} {action} in the {room}": topic
        for topic, actions in ACTIONS.items()
        for opening, action, room in itertools.product(OPENINGS, actions, ROOMS)
    }
    folder.mkdir(parents=True, exist_ok=True)
    with requests.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "topic"), *topics.items()])

    model = f"{Path(__file__).with_name('model.py')}:{'build_tiny' if tiny else 'build'}"
    tokenizer = write_tokenizer(list(topics), folder / "tokenizer.json") if tiny else None
    edgemapo.export_model(model, bundle, data=requests, label="topic", tokenizer=tokenizer)
    report = edgemapo.simulate(bundle, requests, run, devices=4, rounds=3)
    print(f"Accuracy on held-out requests: {report['accuracy']:.0%}")

    trained = edgemapo.trained_model(run)
    for request in NEW_REQUESTS:
        print(f"{request}: {trained.labels(request)[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the requests, the bundle and the run")
    parser.add_argument("--tiny", action="store_true", help="use a tiny random model, and download nothing")
    main(**vars(parser.parse_args()))
