"""Both sides of the protocol in one process, with no broker."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

from joblib import cpu_count

from ..aggregator.report import report
from ..aggregator.round_record import OnRound, RoundNotifier, check_on_round
from ..aggregator.rounds.course import Aggregator
from ..aggregator.serve import OnTick
from ..aggregator.setting_keywords import SettingKeywords
from ..aggregator.store.data_digest import data_digest
from ..aggregator.store.database import write_run
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data.source import read_table
from ..edge_client.data.table import Dataset, Table, prepare
from ..edge_client.trainer import Trainer
from .baselines import run_baselines
from .identity import altered_digest, check_never_trained_on, check_same_rows
from .network import AlterUpdate, Duration, Network, SimulatedDevice
from .splits import Split

AlterData = Callable[[str, Dataset], Dataset]


def check_threads(threads: int | None) -> int | None:
    if threads is not None and not 1 <= threads <= 1024:
        raise UserError(f"--threads is {threads}. It must be from 1 to 1024.")
    return threads


def _check_able_to_train(aggregator: Aggregator) -> None:
    """A real device that declines tries again later. Nothing will change for a simulated one, so waiting is no use."""
    board = aggregator.switchboard
    if aggregator.done or board.exchange or not (declined := board.names("declined")):
        return
    wanted = 1 if aggregator.history.round else max(1, aggregator.settings.min_devices)
    if len(board.members) - len(declined) < wanted:
        raise UserError(f"Too few devices can train. {declined[0]} declines: {board.members[declined[0]].reason}")


def simulate(
    bundle: PathLike,
    data: PathLike | Table,
    out: PathLike,
    *,
    label: str | None = None,
    devices: int | None = None,
    split: str | None = None,
    shards: int | None = None,
    concentration: float | None = None,
    baselines: bool = False,
    threads: int | None = None,
    alter_data: AlterData | None = None,
    alter_update: AlterUpdate | None = None,
    duration_s: Duration | None = None,
    test_data: PathLike | Table | None = None,
    on_round: OnRound | None = None,
    on_tick: OnTick | None = None,
    **settings: Unpack[SettingKeywords],
) -> dict[str, Any]:
    """Run the rounds, or resume those in `out`, and return the report.

    The result is that of an MQTT run with the same settings, names and rows in which no device is absent,
    whatever the number of `threads`. `alter_data` and `alter_update` take a device's name and its rows or its
    update, and return what to use instead. `alter_update` is called from several threads. `duration_s` takes a name
    and an answer, and says how long that takes on the simulated clock; with infinity, the device drops out instead.
    `on_round` and `on_tick` are as in `serve`.
    """
    check_on_round(on_round)
    dealing, threads = Split(split, devices, shards, concentration), check_threads(threads) or cpu_count()
    opened = Bundle(bundle)
    form = opened.manifest.rows
    table = read_table(data, form, label, tokenizer=opened.tokenizer)
    rows = prepare(table, form)
    common = read_table(test_data, form, label, tokenizer=opened.tokenizer) if test_data else None
    hooks = {"alter_update": alter_update, "duration_s": duration_s}
    inputs = {name: getattr(hook, "__qualname__", "none") for name, hook in hooks.items()}
    inputs["test data"] = data_digest(test_data)
    with (
        write_run(out, opened, dict(settings), simulated=True, inputs=inputs) as store,
        ThreadPoolExecutor(threads) as pool,
    ):
        spread = pool.map if threads > 1 else map
        shares, digest = dealing.deal(table, rows, store.settings.seed), f"{data_digest(data)} {label or ''}"
        if alter_data:
            shares = {name: alter_data(name, share) for name, share in shares.items()}
            digest += altered_digest(shares.values(), rows)
        check_never_trained_on(store, data, label, rows)
        check_same_rows(store, digest, dealing, shares)
        if store.settings.min_devices > len(shares):
            raise UserError(f"There are {len(shares)} devices. Lower min_devices.")
        network = Network(spread, duration_s)
        aggregator = Aggregator(
            store,
            lambda name, payload: network.mail[name or ""].append(payload),
            strategy=settings.get("strategy"),
            test_data=common,
        )
        notifier = RoundNotifier(aggregator, out, on_round)
        history, board = aggregator.history, aggregator.switchboard
        trainer, boot = Trainer(opened, store.settings.layout, history.weights), store.facts.attempt + 2
        for name, share in shares.items():
            held = board.members[name].account.round if name in board.members else 0
            network.devices[name] = SimulatedDevice(name, share, history, trainer, boot, held, alter_update)
            network.mail[name] = []
        while not aggregator.done:
            network.carry(board)
            aggregator.tick(network.now)
            notifier.notify()
            if not network.mail:
                _check_able_to_train(aggregator)
            if on_tick:
                on_tick(aggregator)
        compared = {"baselines": run_baselines(store, rows, shares, spread)} if baselines else {}
    return report(out) | compared
