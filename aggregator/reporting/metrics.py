"""A run in Prometheus's text format. What is unknown has no sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ...core.files import PathLike
from ..store.database import read_run
from ..store.tables.energy import SourceTotal
from ..store.tables.stages import STAGES, Stage
from .costs import ENERGY_KINDS, energy_by_device
from .quality import evaluation
from .stages import StageCosts
from .standing import Standing
from .wording import one_line

Samples = list[tuple[dict[str, Any], float | None]]


def _family(name: str, meaning: str, samples: Samples | float | None) -> Metric:
    family = Metric(f"edgemapo_{name.removesuffix('_total')}", meaning, "counter" if "_total" in name else "gauge")
    for labels, value in samples if isinstance(samples, list) else [({}, samples)]:
        if value is not None:
            family.add_sample(f"edgemapo_{name}", {key: one_line(text) for key, text in labels.items()}, value)
    return family


@dataclass
class _Run(Collector):
    folder: PathLike
    now: Standing

    def collect(self) -> Iterator[Metric]:
        now = self.now
        with read_run(self.folder) as store:
            scores, accounts, energy = evaluation(store), store.devices.accounts(), energy_by_device(store)
            stages = StageCosts(store, energy)
            events: Samples = [({"kind": kind}, count) for kind, count in store.events.counts().items()]
        yield _family("round", "Rounds committed.", now.round)
        yield _family("rounds_planned", "Rounds in all.", now.rounds)
        yield _family("devices_online", "Devices connected.", now.online)
        for key in ("accuracy", "worst_accuracy", "loss", "worst_loss"):
            yield _family(key, "On held-out rows, at the latest evaluation.", scores[key])
        yield _family("events_total", "Refusals, missed deadlines and the like.", events)
        states: Samples = [({"device": name, "state": state}, 1) for name, (state, _) in now.devices.items()]
        yield _family("device_state", "1 for the state that the device is in.", states)
        yield _family(
            "device_info",
            "What the device says it is.",
            [
                ({"device": name, "board": account.board or "", "version": account.version or ""}, 1)
                for name, account in accounts.items()
            ],
        )
        for name, meaning, read in (
            ("updates_total", "Updates accepted.", lambda account: account.updates),
            ("up_bytes_total", "MQTT bytes sent.", lambda account: account.bytes_up),
            ("down_bytes_total", "MQTT bytes received.", lambda account: account.bytes_down),
            ("cpu_seconds_total", "CPU time.", lambda account: account.cpu_us and account.cpu_us / 1e6),
            (
                "peak_rss_bytes",
                "Highest resident memory.",
                lambda account: account.peak_rss_kib and 1024 * account.peak_rss_kib,
            ),
        ):
            yield _family(
                f"device_{name}", meaning, [({"device": device}, read(account)) for device, account in accounts.items()]
            )
        accuracies: Samples = [({"device": name}, value) for name, value in scores["devices"].items()]
        yield _family("device_accuracy", "On its held-out rows, at the latest evaluation.", accuracies)
        for kind, estimated in ENERGY_KINDS.items():  # two names, so that no sum pools them
            spent: Samples = [
                ({"device": name, "source": each.source}, each.joules)
                for name, each in energy.items()
                if each.estimated is estimated
            ]
            yield _family(f"device_{kind}_joules_total", f"Energy, {kind}.", spent)
        yield from _stage_families({name: stages.of_device(name) for name in accounts}, energy)


def _stage_families(devices: dict[str, dict[Stage, Any]], energy: dict[str, SourceTotal]) -> Iterator[Metric]:
    labelled = [({"device": name, "stage": stage}, devices[name][stage]) for name in devices for stage in STAGES]
    for way, verb in (("up", "sent"), ("down", "received")):
        moved: Samples = [(labels, figures[f"bytes_{way}"]) for labels, figures in labelled]
        yield _family(f"device_stage_{way}_bytes_total", f"MQTT bytes {verb}, by stage.", moved)
    for kind, estimated in ENERGY_KINDS.items():
        spent: Samples = [
            (labels | {"source": source.source}, figures["energy_joules"])
            for labels, figures in labelled
            if (source := energy.get(labels["device"])) and source.estimated is estimated
        ]
        yield _family(f"device_stage_{kind}_joules_total", f"Energy, {kind}, by stage.", spent)


def exposition(folder: PathLike, now: Standing) -> bytes:
    return generate_latest(_Run(folder, now))
