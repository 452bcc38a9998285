"""What a run achieved and what it cost, as plain data."""

from typing import Any

from ..core.files import PathLike
from ..core.replay import digest
from .roster import stored_accounts
from .store import TEST_SET, Store, read_run


def evaluation(store: Store, round: int | None = None) -> dict[str, Any]:
    """The scores at `round`, or the latest. Accuracy pools the devices' held-out rows."""
    round = store.one("SELECT max(round) FROM scores") if round is None else round
    scores = {row["device"]: row for row in store.all("SELECT * FROM scores WHERE round = ?", round)}
    common = scores.pop(TEST_SET, {})
    scored = [row for row in scores.values() if row["accuracy"] is not None]
    rows = sum(row["rows"] for row in scored)
    return {
        "round": round,
        "accuracy": sum(row["accuracy"] * row["rows"] for row in scored) / rows if rows else common.get("accuracy"),
        "worst_accuracy": min((row["accuracy"] for row in scored), default=None),
        "test_accuracy": common.get("accuracy"),
        "devices": {name: row["accuracy"] for name, row in scores.items()},
    }


def report(run: PathLike) -> dict[str, Any]:
    """The figures of `edgemapo report --json`. Whatever was not measured is None."""
    with read_run(run) as store:
        bundle, latest = store.bundle, evaluation(store)
        model_bytes = 4 * bundle.manifest.weight_count
        devices = {
            name: {
                "accuracy": latest["devices"].get(name),
                "rows": account.rows,
                "updates": account.updates,
                "peak_rss_bytes": account.peak_rss_kib and 1024 * account.peak_rss_kib,
                "cpu_s": account.cpu_us and account.cpu_us / 1e6,
                "bytes_up": account.bytes_up,
                "bytes_down": account.bytes_down,
                "fedavg_bytes_each_way": account.updates * model_bytes,
                "energy_joules": None,
                "energy_source": "unknown",
                "version": account.version,
                "board": account.board,
                "round": account.round,
                "model_digest": account.digest,
            }
            for name, account in stored_accounts(store).items()
        }
        last_digest = store.one("SELECT digest FROM rounds ORDER BY round DESC LIMIT 1")
        return {
            "model": bundle.manifest.name,
            "parameters": bundle.manifest.parameters,
            "k": bundle.layout(store.settings.layout).k,
            "rounds": store.round,
            "finished": store.fact("finished", False),
            "simulated": store.fact("simulated"),
            "model_digest": (last_digest or digest(bundle.initial_weights())).hex(),
            "evaluated_round": latest["round"],
            "accuracy": latest["accuracy"],
            "worst_accuracy": latest["worst_accuracy"],
            "test_accuracy": latest["test_accuracy"],
            "absent": [name for name in devices if name not in latest["devices"]],
            "events": {row["kind"]: row["count"] for row in store.all("SELECT * FROM event_counts ORDER BY kind")},
            "settings": store.fact("settings"),
            "devices": devices,
        }
