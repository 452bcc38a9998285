"""Runs written straight into a store, with figures that can be worked out by hand."""

import json

from edgemapo.aggregator.store.database import write_run
from edgemapo.aggregator.store.tables.devices import Account
from edgemapo.aggregator.store.tables.rounds import CommittedRound
from edgemapo.aggregator.store.tables.stages import Portion, StageBytes
from edgemapo.core.protocol.messages import EnergySource, Phase, Span, Usage

HOSTILE = '=1+1;@A1,"</td></svg><img src=x onerror=alert(1)>[/b]$\\x{$\x1b[2J\nevil 1'
BOARD, MODELLED = EnergySource("pmic", "the rails"), EnergySource("estimate", "the board", estimated=True)
TRAINING = Portion("training")


def synthetic_run(folder, bundle, **shape):
    with write_run(folder, bundle, {}) as store:
        fill(store, **shape)
    return folder


def fill(store, *, devices=4, rounds=4, per_round=None, every=1, regression=False, text="Pi 5"):
    """A round takes 10 s. In it a device moves 100 + 200 bytes and spends 6 J, which for odd ones is an estimate.

    Device i of n has accuracy (round / rounds) * (i + 1) / n, and a loss of 1 less that.
    """
    names = [f"pi-{index:04}" for index in range(devices)]
    spans = Span(1_000_000, 500_000, 60_000), Span(2_000_000, 1_500_000, 70_000, 4000), Span(7_000_000, 1000, 50_000)
    trained = Usage(100, 200, 50, *spans, swap_kib=8, temperature_c=61, throttled=0x50000)
    scored = Usage(0, 0, work=Span(250_000, 250_000, 65_000), throttled=0x50005)
    updates, per_round = dict.fromkeys(names, 0), per_round or devices
    for round in range(1, rounds + 1):
        store.rounds.add(CommittedRound(round, b"12345678", time=1000 + 10 * round))
        store.rounds.set_training_s(round, 10 * round)
        for index in (each % devices for each in range(round * per_round, (round + 1) * per_round)):
            name, source = names[index], MODELLED if index % 2 else EnergySource(text, text)
            updates[name] += 1
            store.answers.add(
                round, Phase.TRAIN, name, trained, {"training": StageBytes(100, 200)}, rows=9, weight=1 / per_round
            )
            store.energy.add(round, name, source, TRAINING, joules=6, metered_s=10, idle_watts=0.2)
        for index, name in enumerate(names if round % every == 0 else ()):
            right = round / rounds * (index + 1) / devices
            store.scores.add(round, name, rows=10, loss=1 - right, accuracy=None if regression else right)
            store.answers.add(round, Phase.EVALUATE, name, scored, {})
    for name, count in updates.items():
        account = Account(peak_rss_kib=70_000, updates=count, board=text, version=text)
        account.count("training", up=100 * count, down=200 * count)
        store.devices.save_account(name, account)
    cases = [{"name": text, "k": k, "peak_rss_bytes": 70_000_000 + k, "step_s": 0.002} for k in (64, 512)]
    profile = {"cases": cases, "verdicts": [{"claim": text, "holds": False, "text": text}]}
    store.devices.save_profile(names[0], json.dumps(profile))
    store.events.add(1, text, "late", text)
    store.commit()
