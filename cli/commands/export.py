"""The `export` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ...core.rows import Rows


def _reading(meaning: str, metavar: str | None = None) -> Any:
    return typer.Option(help=meaning, metavar=metavar, rich_help_panel="Reading the data")


def export(
    model: Annotated[str, typer.Argument(help="A built-in name, or file.py:function returning an nn.Module.")],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The file to write.")],
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Sample rows, as devices hold them.")] = None,
    loss: Annotated[str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Your own loss.")] = None,
    engine: Annotated[list[str] | None, typer.Option(help="An engine to export for. Repeat it for several.")] = None,
    k: Annotated[int | None, typer.Option(help="About how many numbers B has.")] = None,
    sweep: Annotated[list[int] | None, typer.Option(help="Another k to offer. Repeat it for several.")] = None,
    batch_rows: Annotated[int, typer.Option(help="Rows in a step.")] = 32,
    seed: Annotated[int, typer.Option(help="Seeds the model's initialisation.")] = 0,
    weight_bits: Annotated[int | None, typer.Option(help="Round random initial weights, for a smaller bundle.")] = None,
    from_run: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Start from a run's model.")] = None,
    solve_head: Annotated[bool | None, typer.Option(help="Solve the last layer in round 1. On if it is new.")] = None,
    int8: Annotated[bool, typer.Option(help="Store a frozen trunk in 8 bits, if that does no harm.")] = True,
    label: Annotated[list[str] | None, _reading("A CSV column to predict, by name or number from 1.", "COL")] = None,
    features: Annotated[list[str] | None, _reading("A column to learn from. Repeat it for several.", "COL")] = None,
    ignore: Annotated[list[str] | None, _reading("A column to leave out. Repeat it for several.", "COL")] = None,
    time: Annotated[list[str] | None, _reading("The time column. Repeat it for a date and a time.", "COL")] = None,
    missing: Annotated[list[str] | None, _reading("What marks a missing value, such as -200.", "TEXT")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark, where a file leaves it in doubt.", ".|,")] = None,
    window: Annotated[int | None, _reading("Lines in a time window.")] = None,
    horizon: Annotated[int | None, _reading("Forecast this many lines beyond the window.")] = None,
    stride: Annotated[int | None, _reading("Lines between the starts of windows.")] = None,
    gap_s: Annotated[float | None, _reading("A longer pause between lines ends a window.")] = None,
    features_last: Annotated[bool | None, _reading("Windows are (time, features), not (features, time).")] = None,
    task: Annotated[str | None, _reading("classification, multi-label, regression or reconstruction.")] = None,
    classes: Annotated[list[str] | None, _reading("A class. Repeat it for all, in the model's order.", "NAME")] = None,
    scale: Annotated[bool | None, _reading("Standardise each feature by the sample. On for CSV.")] = None,
    mean: Annotated[list[float] | None, _reading("A channel's mean, as a pretrained model wants. Repeat it.")] = None,
    std: Annotated[list[float] | None, _reading("A channel's standard deviation. Repeat it.")] = None,
    image_size: Annotated[int | None, _reading("Crop and resize images to a square of this many pixels.")] = None,
    augment: Annotated[bool | None, _reading("Flip and crop images at random while training.")] = None,
    text: Annotated[str | None, _reading("The CSV column of text, if not as detected.", "COL")] = None,
    tokenizer: Annotated[str | None, _reading("A tokenizer.json, or a Hugging Face model.", "FILE|NAME")] = None,
    tokens: Annotated[int | None, _reading("Pad or cut each text to this many tokens.")] = None,
    sample_rate_hz: Annotated[int | None, _reading("Resample sounds to this rate.")] = None,
    clip_s: Annotated[float | None, _reading("Pad or cut each sound to this length.")] = None,
    mels: Annotated[int | None, _reading("Bands in a sound's log-mel spectrogram; 0 for the waveform.")] = None,
) -> None:
    """Turn a PyTorch model into a bundle that devices can train."""
    given = {name: value for name, value in locals().items() if value is not None}
    if engine:
        given["engines"] = given.pop("engine")
    from ... import export_model

    manifest = export_model(**given).manifest
    print(f"Wrote {out}: {manifest.parameters:,} parameters, trained through {manifest.layouts['default'].k:,}.")
    if manifest.features:
        kind = "int8" if any(tensor.int8 for tensor in manifest.frozen) else "float32"
        print(f"Its frozen trunk runs once for each row, in {kind}, and gives {manifest.features:,} features.")
    if manifest.head:
        print("The first round will solve its last layer in closed form.")
    rows = manifest.rows
    if rows.text:
        print(f"It predicts {rows.text.label} from the first {rows.inputs[0].size} tokens of {rows.text.column}.")
    elif rows.inputs:
        print(f"It takes {', '.join(each.name for each in rows.inputs)}.")
    if sound := rows.sound:
        form = f"{sound.mels} log-mel bands" if sound.mels else "a waveform"
        print(f"It takes {rows.shape[0] / sound.rate_hz:.3g} s of sound at {sound.rate_hz:,} Hz, as {form}.")
    if sentence := _task_in_words(rows):
        print(sentence)


def _task_in_words(rows: Rows) -> str:
    columns = rows.columns
    features = ", ".join(columns.features) if columns else "its input"
    if rows.reconstructs:
        return f"It reconstructs {features}, and gives anomaly scores."
    kind = f"one of {', '.join(rows.class_names)}" if rows.class_names else "0 or 1" if rows.binary else "a number"
    if not columns:
        return f"Each output predicts {kind}." if rows.binary else ""
    if columns.horizon:
        steps = f"1 to {columns.horizon}" if columns.every_step else columns.horizon
        return f"It forecasts {', '.join(columns.labels)}, {steps} line(s) ahead, from {features}."
    return f"It predicts {', '.join(columns.labels)} ({kind}) from {features}."
