"""Bundles as the release wrote them, and rows as a model gets them."""

import json
import zipfile

import numpy as np

from edgemapo.core import notices
from edgemapo.core.bundle import Bundle
from edgemapo.edge_client.data.table import prepare


def as_released(bundle, path):
    """The bundle as 0.1.0 would have written it."""
    with zipfile.ZipFile(bundle.path) as source, zipfile.ZipFile(path, "w") as copy:
        manifest = json.loads(source.read("manifest.json"))
        for name in ("divided", "spans", "target_spans", "numbered"):
            del manifest["rows"][name]
        copy.writestr("manifest.json", json.dumps(manifest | {"format": 1}))
        for name in manifest["sha256"]:
            copy.writestr(name, source.read(name))
    return Bundle(path)


def taken(table, rows):
    """Every row as the model gets it, and the notices that this gives."""
    with notices.collecting() as found:
        data = prepare(table, rows).screened
        numbers = np.sort(np.concatenate([data.train, data.test]))
        x, y = np.empty((len(numbers), *rows.shape), np.float32), np.empty((len(numbers), *rows.target_shape))
        data.fill(numbers, x, y)
    return x, y, [(each.kind, *each.numbers) for each in found]
