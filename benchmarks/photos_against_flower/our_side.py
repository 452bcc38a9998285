"""Measures edgemapo as a fleet runs it: `serve --fleet` with Mosquitto and TLS, and clients with kits and meters."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

import edgemapo
from benchmarks.photos_against_flower.case import DEVICES, Case
from benchmarks.photos_against_flower.costs import CpuLog, Side, Spent
from benchmarks.photos_against_flower.peer import MEAN, SIDE, STD, load_model, photos_in
from benchmarks.shared.kits import write_kit
from benchmarks.shared.watching import ONE_THREAD, Watched, started, watch, watch_to_end
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.bundle import PREDICT
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.messages import Phase
from edgemapo.edge_client.data.media.images import read_image
from edgemapo.edge_client.data.table import model_input
from edgemapo.edge_client.engine.loading import load_graph
from edgemapo.edge_client.trunk.running import Trunk


def measure(case: Case, *, rounds: int) -> Side:
    folder = case.folder / "ours"
    fleet, run = init(folder / "fleet", ["127.0.0.1"], port=free_port()), folder / "run"
    bundle = edgemapo.export_model(
        load_model(case.model), folder / "model.bundle", data=case.train, image_size=SIDE, mean=MEAN, std=STD
    )
    kits = [write_kit(fleet, folder / name, data) for name, data in case.devices.items()]
    with ExitStack() as stack:

        def start(name: str, *arguments: object) -> Watched:
            command = [sys.executable, "-P", "-m", "edgemapo.cli", *arguments]
            return stack.enter_context(started(command, folder / f"ours-{name}", {**os.environ, **ONE_THREAD}))

        settings = ["--rounds", rounds, "--min-devices", DEVICES, "--no-dashboard", "--json"]
        server = start("server", "serve", bundle.path, "--out", run, "--fleet", fleet.folder, *settings)
        watch([server], lambda: server.has_socket(psutil.CONN_ESTABLISHED))
        clients = [start(kit.name, "client", "--kit", kit, "--state", kit / "state", "--once") for kit in kits]
        cpu = CpuLog(clients)
        watch_to_end([server, *clients], cpu.sample)
        devices = server.result()["devices"].values()
    if sum(device["rows"] for device in devices) != len(photos_in(case.train)):
        raise UserError("The devices did not train on every photo, so the two sides would not compare.")
    # A client resets the kernel's mark, and the probe can miss a peak between resets; its own meter cannot.
    peak = max(*(each.peak_rss_bytes for each in clients), *(device["peak_rss_bytes"] or 0 for device in devices))
    with read_run(run) as store:
        ends_s = {record.round: record.time for record in store.rounds.records()}
        answers = list(store.answers.records())
    spent = []
    for round, accuracy in enumerate(_accuracies(bundle, run, case.test, rounds=rounds), start=1):
        so_far = [answer for answer in answers if answer.round <= round]
        spent.append(
            Spent(
                round=round,
                accuracy=accuracy,
                updates=sum(answer.phase == Phase.TRAIN for answer in so_far),
                cpu_s=cpu.cpu_s(by_s=ends_s[round]),
                bytes_up=sum(answer.bytes_up for answer in so_far),
                bytes_down=sum(answer.bytes_down for answer in so_far),
            )
        )
    return Side(peak, spent)


def _accuracies(bundle: edgemapo.Bundle, run: Path, test: Path, *, rounds: int) -> list[float]:
    """Each round's accuracy on the test photos, which go through the devices' own trunk once."""
    rows, paths = bundle.manifest.rows, photos_in(test)
    pixels = np.stack([read_image(path, rows.shape) for path in paths])
    features = Trunk(bundle, threads=os.process_cpu_count() or 1)(model_input(pixels, rows))
    labels, head = [rows.classes.index(path.parent.name) for path in paths], load_graph(bundle, PREDICT, 1, "onnx")
    accuracies = []
    for round in range(1, rounds + 1):
        tensors = bundle.graph_tensors(edgemapo.trained_model(run, round).weights)
        guesses = [head([*tensors, row[None]])[0].argmax() for row in features]
        accuracies.append(float(np.mean(np.equal(guesses, labels))))
    return accuracies
