"""`serve`, putting each round's model aside: BUNDLE FLEET RUN MODELS SETTINGS_AS_JSON."""

import json
import sys
from pathlib import Path

from benchmarks.slow_link.models import keep, kept_path
from edgemapo.aggregator.rounds.course import Aggregator
from edgemapo.aggregator.serve import serve
from edgemapo.edge_client.commands import as_command


def main(bundle: str, fleet: str, run: str, models: str, settings: str) -> None:
    def watch(aggregator: Aggregator) -> None:
        history = aggregator.history
        if history.round and not kept_path(Path(models), history.round).exists():  # a round lasts many ticks
            keep(Path(models), history.round, history.weights)

    serve(bundle, run, fleet=fleet, on_tick=watch, **json.loads(settings))


if __name__ == "__main__":
    with as_command():
        main(*sys.argv[1:])
