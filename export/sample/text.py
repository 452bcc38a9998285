"""Learns from a sample of texts, and from the module, how devices are to encode them."""

import json
import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ...core.bundle import MAX_TOKENIZER_BYTES, Bundle
from ...core.errors import UserError
from ...core.rows import Input, Rows, Text, packed
from ...edge_client.data.csv.columns import ROLES, find_column, usual_label
from ...edge_client.data.csv.layout import key
from ...edge_client.data.csv.texts import TextLayout, find_text_layout, first_text_layout
from ...edge_client.data.media.texts import examples
from ...edge_client.data.media.tokenizing import MASKS, Tokenizer
from ..calling import parameters
from .options import DataOptions
from .trying import check_given

log = logging.getLogger(__name__)

_FILE = "tokenizer.json"
_MEASURED_TEXTS, _PERCENTILE, _MOST_TOKENS_BY_DEFAULT = 20_000, 99, 256
_PADS = ("[PAD]", "<pad>", "<|pad|>")


class TextForm(NamedTuple):
    """`tokenizer` pads and cuts each text to the length of the inputs of `rows`."""

    rows: Rows
    tokenizer: bytes


def wants_text(module: nn.Module, files: Sequence[str], reading: DataOptions) -> bool:
    """A model with an embedding may also take numbers from a file that has remarks, and then --features says so."""
    if reading.text or reading.tokenizer:
        return True
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    if reading.features or reading.window or not embeds:
        return False
    layout = next(filter(None, map(find_text_layout, files)), None)
    return bool(layout and layout.prose_columns())


def text_form(
    module: nn.Module, path: Path, files: Sequence[str], reading: DataOptions, earlier: Bundle | None
) -> TextForm:
    """A model that continues from an `earlier` bundle keeps its tokenizer and its length."""
    columns, names = _columns(first_text_layout(files), files[0], reading), _input_names(module, str(path))
    tokens = reading.tokens
    if earlier and earlier.manifest.rows.text and not reading.tokenizer:
        description, tokens = json.loads(earlier.tokenizer()), tokens or earlier.manifest.rows.inputs[0].size
    else:
        description = _description(str(reading.tokenizer or _name_of(module)))
    whole = Tokenizer(_as_bytes(description | {"padding": None, "truncation": None}))
    texts = islice(examples(path, files, columns), _MEASURED_TEXTS)
    lengths = np.array([len(whole.encode(each.text)[0]) for each in texts] or [1])
    tokens = tokens or min(math.ceil(np.percentile(lengths, _PERCENTILE)), _most_tokens(module))
    if tokens <= (marks := len(whole.encode("")[0])):
        raise UserError(f"The tokenizer adds {marks} tokens of its own to a text. Make --tokens more than that.")
    if (share := (lengths > tokens).mean()) > 0.05:
        log.warning("%.0f%% of the texts are cut short at %d tokens. --tokens sets that length.", 100 * share, tokens)
    rows = replace(packed([Input(name, (tokens,), "int64") for name in names]), text=columns)
    return TextForm(rows=rows, tokenizer=_as_bytes(_at_one_length(description, tokens, module)))


def _columns(layout: TextLayout, file: str, reading: DataOptions) -> Text:
    if not isinstance(reading.label, str | int | None):
        raise UserError("A CSV of text takes one --label. For several, save its tokens and a y of 0s and 1s as .npz.")
    label = None if reading.label is None else find_column(reading.label, layout.names, file)
    prose = [name for name in layout.prose_columns() if name != label]
    if not (reading.text or prose):
        raise UserError(f"Which column of {file} holds the text? Give --text: {', '.join(layout.names[:40])}.")
    text = find_column(reading.text, layout.names, file) if reading.text else prose[0]
    others = [name for name in layout.names if name and name != text and key(name) not in ROLES]
    label = label or (others[0] if len(others) == 1 else usual_label(layout, file))
    if label == text:
        raise UserError(f"{label} is the label, so it cannot be the text too. Change --text or --label.")
    if any(cells[layout.names.index(label) :][:1] == [label] and text not in cells for cells in layout.examples):
        raise UserError(
            f"{file} seems to have no header, since {label} is also a label. Add a line such as text,label."
        )
    return Text(column=text, label=label, missing=tuple(reading.missing))


def _input_names(module: nn.Module, source: str) -> list[str]:
    """The parameter for the tokens, then those for the mask and, if it must be given, for the tokens' types."""
    taken = parameters(module)
    names = ["input_ids" if "input_ids" in taken else next(iter(taken), "input")]
    names += [name for name in taken if name in MASKS or (name == "token_type_ids" and taken[name])]
    check_given(module, names, source, fix="For texts, have forward take only input_ids and attention_mask")
    return names


def _configured(module: nn.Module, name: str) -> Any:
    """A setting of the Hugging Face model in `module`, however deep it lies."""
    settings = (getattr(getattr(layer, "config", None), name, None) for layer in module.modules())
    return next((value for value in settings if value not in (None, "")), None)


def _name_of(module: nn.Module) -> str:
    if name := _configured(module, "name_or_path"):
        return str(name)
    raise UserError(
        "The data holds text, and the model does not say which tokenizer it uses. Give --tokenizer, with a "
        f"{_FILE} or the name of a Hugging Face model. To learn from columns of numbers instead, give --features."
    )


def _most_tokens(module: nn.Module) -> int:
    """RoBERTa keeps two of its positions for itself."""
    return min(_MOST_TOKENS_BY_DEFAULT, (_configured(module, "max_position_embeddings") or sys.maxsize) - 2)


def _description(name: str) -> dict[str, Any]:
    """`name` is a tokenizer.json, a folder that holds one, or a model on the Hugging Face Hub."""
    file = Path(name, _FILE) if Path(name).is_dir() else Path(name)
    try:
        if not Path(name).exists() and file.suffix != ".json":
            from huggingface_hub import hf_hub_download, try_to_load_from_cache

            cached = try_to_load_from_cache(name, _FILE)  # of the revision that the model was just loaded from
            file = Path(cached if isinstance(cached, str) else hf_hub_download(name, _FILE))
        if file.stat().st_size > MAX_TOKENIZER_BYTES:
            raise ValueError(f"it is over {MAX_TOKENIZER_BYTES >> 20} MiB")
        if "model" not in (description := dict(json.loads(file.read_bytes()))):
            raise ValueError("it describes no tokenizer")
    except Exception as error:  # the Hub's errors share no class
        cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
        raise UserError(
            f"Cannot get a {_FILE} from {name}: {cause}. Save one with "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER), and give --tokenizer FOLDER."
        ) from None
    return description


def _at_one_length(description: dict[str, Any], tokens: int, module: nn.Module) -> dict[str, Any]:
    """The model's own padding token comes first, since some models find the end of a text by it."""
    added = {each["id"]: each["content"] for each in description.get("added_tokens") or ()}
    usual = (number for number, content in added.items() if content in _PADS)
    candidates = (_configured(module, "pad_token_id"), (description.get("padding") or {}).get("pad_id"), *usual, 0)
    pad = next(each for each in candidates if isinstance(each, int) and each >= 0)
    padding = {"strategy": {"Fixed": tokens}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": pad, "pad_type_id": 0, "pad_token": added.get(pad, _PADS[0])}
    truncation = {"direction": "Right", "max_length": tokens, "strategy": "LongestFirst", "stride": 0}
    return description | {"padding": padding, "truncation": truncation}


def _as_bytes(description: dict[str, Any]) -> bytes:
    return json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode()
