"""Texts as the model's inputs. The bundle's tokenizer pads and cuts each to the length of a row."""

import os
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.errors import UserError
from ....core.notices import notice
from ....core.rows import Input
from ..table import Array

MASKS = ("attention_mask", "mask")


def load_library() -> Any:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        import tokenizers
    except ImportError:
        raise UserError(
            "Reading text needs the tokenizers library, which is not installed. Flash this device again with "
            "--bundle, or install it with pip.",
            notice=notice("no tokenizers"),
        ) from None
    return tokenizers


class Tokenizer:
    """`description` is the content of a tokenizer.json. It works with versions 0.23 and 1 of the library."""

    def __init__(self, description: bytes) -> None:
        library = load_library()
        try:
            self._tokenizer = library.Tokenizer.from_str(description.decode("utf-8-sig"))
            if hasattr(self._tokenizer, "compile"):
                library.set_max_threads(1)
                self._tokenizer = self._tokenizer.compile()
        except Exception as error:  # version 0.23 raises no narrower class
            raise UserError(
                f"tokenizers {library.__version__} cannot load the tokenizer: {error}. Check it, "
                "or upgrade that library.",
                notice=notice("no tokenizers"),
            ) from None

    def encode(self, text: str) -> tuple[list[int], list[int]]:
        """The tokens, and 1 for each that is not padding. A text means the same however its lines end."""
        encoding = self._tokenizer.encode(text.strip().replace("\r\n", "\n"))
        return encoding.ids, encoding.attention_mask


class Encoded:
    """Encoded texts, stored compactly as they are added."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs, self._tokens, self._mask = inputs, array("i"), bytearray()

    def add(self, tokens: list[int], mask: list[int]) -> None:
        self._tokens.extend(tokens)
        self._mask.extend(mask)

    def tokens_and_mask(self) -> tuple[Array, Array]:
        """Each is (n, tokens)."""
        shape = (-1, *self._inputs[0].shape)
        return np.frombuffer(self._tokens, np.intc).reshape(shape), np.frombuffer(self._mask, np.uint8).reshape(shape)

    def by_input(self) -> dict[str, Array]:
        """The first input takes the tokens. One that is no mask takes the type of each, which is 0 in a lone text."""
        (tokens, mask), (first, *others) = self.tokens_and_mask(), self._inputs
        types = np.broadcast_to(np.uint8(0), tokens.shape)
        return {first.name: tokens} | {each.name: mask if each.name in MASKS else types for each in others}
