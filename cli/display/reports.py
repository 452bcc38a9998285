"""Reports, comparisons and summaries of repeats, as text."""

import json
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ...aggregator.reporting import wording
from ...aggregator.reporting.wording import one_line

_MOST_DEVICES_SHOWN = 30
_MOST_EVENTS_SHOWN = 5


def show_report(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(report, indent=2))
    console, devices = _plain_console(), report["devices"]
    console.print(one_line(wording.headline(report)))
    if devices:
        console.print(_device_table(report))
    if report["evaluated_round"] is not None:
        _show_scores(console, report)
    if devices:
        console.print(_filled_table(wording.stage_table(report)))
    _show_energy(console, report)
    fedavg = sum(device["fedavg_bytes_each_way"] for device in devices.values())
    up, down = (report["stages"]["training"][key] for key in ("bytes_up", "bytes_down"))
    if fedavg and up and down:
        times_up, times_down = (
            f"{times:.1f}" if times >= 0.1 else f"{times:.2g}" for times in (fedavg / up, fedavg / down)
        )
        console.print(f"FedAvg would have sent {times_up} times training's bytes up, {times_down} times down.")
    agreeing = sum(device["model_digest"] == report["model_digest"] for device in devices.values())
    console.print(f"Model {report['model_digest']}, held by {agreeing} of {len(devices)} devices.")
    if report["events"]:
        counts = ", ".join(f"{kind} {count}" for kind, count in report["events"].items())
        console.print(one_line(f"Events: {counts}."))
        # A fault in a device's data is told once, and must not drown among those that a guard tells each round.
        rarest_first = sorted(report["latest_events"], key=lambda event: report["events"][event["kind"]])
        newest: dict[tuple[str, str], dict[str, Any]] = {}
        for event in rarest_first:
            newest.setdefault((event["kind"], event["device"]), event)
        for event in list(newest.values())[:_MOST_EVENTS_SHOWN]:
            who = f", {event['device']}" if event["device"] else ""
            console.print(one_line(f"  After round {event['round']}{who}: {event['kind']}: {event['detail']}"))


def show_comparison(comparison: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(comparison, indent=2))
    comparison = wording.briefly_named(comparison)
    console, runs = _plain_console(), list(comparison["runs"])
    console.print(_filled_table([["Run", *runs], *wording.side_by_side(comparison)]))
    console.print("Those costs are of training alone. The rest:")
    console.print(_filled_table([["Run", *runs], *wording.stages_side_by_side(comparison)]))


def show_repeats(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(result, indent=2))
    count = len(result["seeds"])
    print(f"Mean ± standard deviation over {count} {'seed' if count == 1 else 'seeds'}, on held-out rows.")
    show_summary(result["summary"], next(iter(result["runs"].values()))["metric"])


def show_finished_seed(report: dict[str, Any]) -> None:
    metric = report["metric"]
    print(f"Seed {report['settings']['seed']}: {metric} {wording.score(report[metric], metric)}", file=sys.stderr)


def show_summary(summary: dict[str, Any], metric: str) -> None:
    table = Table("Training", metric.capitalize(), "Worst 5%", "Worst device", box=box.SIMPLE_HEAD, pad_edge=False)
    for way, figures in summary.items():
        pairs = (figures[key] for key in (metric, "worst_5_percent", f"worst_{metric}"))
        cells = ([pair["mean"]] if pair["spread"] is None else pair.values() for pair in pairs)
        texts = (" ± ".join(wording.score(value, metric) for value in cell) for cell in cells)
        table.add_row(way.replace("_", " ").capitalize(), *texts)
    Console(highlight=False).print(table)


def _plain_console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(one_line(heading), justify="right", overflow="fold")
    return table


def _filled_table(rows: list[list[str]]) -> Table:
    """The first row holds the headings."""
    table = _table(*rows[0])
    for row in rows[1:]:
        table.add_row(*map(one_line, row))
    return table


def _show_scores(console: Console, report: dict[str, Any]) -> None:
    figures, metric, absent = wording.summary(report), report["metric"].capitalize(), report["absent"]
    scores = f"{metric} {figures[metric]}, worst device {figures['Worst device']}"
    console.print(f"{scores}, on held-out rows at round {report['evaluated_round']}.", style="bold")
    if report["no_better_than_chance"]:
        console.print(report["no_better_than_chance"], style="bold")
    labels = ("Worst 5%", "Best 5%", "Variance across devices", "Macro-F1", "F1", "Common test set")
    console.print(" ".join(f"{label}: {figures[label]}." for label in labels if label in figures))
    if absent:
        more = f" and {len(absent) - _MOST_DEVICES_SHOWN} more" if len(absent) > _MOST_DEVICES_SHOWN else ""
        console.print(f"Absent from that evaluation: {', '.join(absent[:_MOST_DEVICES_SHOWN])}{more}.")


def _show_energy(console: Console, report: dict[str, Any]) -> None:
    """A line for each kind of meter, since they cover different things."""
    meters: dict[tuple[bool, str], list[float]] = {}
    for device in report["devices"].values():
        if device["energy_joules"] is not None:
            meter = device["energy_estimated"], f"{device['energy_source']} ({device['energy_covers']})"
            meters.setdefault(meter, []).append(device["energy_joules"])
    for (estimated, meter), joules in sorted(meters.items())[:_MOST_DEVICES_SHOWN]:
        spent = f"{wording.joules(sum(joules), estimated)} on {len(joules)} of {len(report['devices'])} devices"
        console.print(one_line(f"Energy by {meter}: {spent}."))


def _device_table(report: dict[str, Any]) -> Table:
    devices, metric = report["devices"], report["metric"]
    table = _table("Device", metric.capitalize(), "Peak RSS", "CPU", "Energy", "Up", "Down", "FedAvg, each way")
    names = list(devices)
    if len(names) > _MOST_DEVICES_SHOWN:
        names = wording.worst_first(report)[:_MOST_DEVICES_SHOWN]
        table.caption = f"The worst served {len(names)} of {len(devices)}; --json has all."
    for name in names:
        device = devices[name]
        table.add_row(
            name,
            wording.score(device[metric], metric),
            wording.memory(device["peak_rss_bytes"]),
            wording.number(device["cpu_s"], "s"),
            wording.joules(device["energy_joules"], device["energy_estimated"]),
            *(wording.traffic(device[key]) for key in ("bytes_up", "bytes_down", "fedavg_bytes_each_way")),
        )
    return table
