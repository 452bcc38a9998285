"""Learns what rows look like from the user's sample."""

import numpy as np
import torch
from torch import nn

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.rows import Rows
from ..edge_client.data import Dataset, Table, as_text, prepare, read_table


def describe(module: nn.Module, data: PathLike | Table | None, known: Rows | None) -> tuple[Rows, Dataset | None]:
    """The rows that the bundle will fix, and the sample in that form. A built-in task has `known` rows."""
    if data is None:
        if known is None:
            raise UserError("Export needs to see what the model takes. Give --data, with rows as devices hold them.")
        return known, None
    table = read_table(data)
    if known is None:
        with torch.no_grad():
            count = module.eval()(torch.zeros(2, *table.x.shape[1:])).shape[-1]
        labels = np.unique(table.y) if table.y.dtype.kind in "US" else np.arange(count)
        known = Rows(table.x.shape[1:], tuple(as_text(labels)))
    return known, prepare(table, known)
