"""Each row goes through the trunk once. Its features are kept on the card, for later rounds and later runs."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import xxhash

from ...core.bundle import TRUNK, Bundle, graph_member
from ..data.cache import Cache, short_digest
from ..data.table import Array, Dataset, FileRows, UnreadableError
from .running import Trunk

MOST_BYTES = 1 << 30
MOST_ROWS = 100_000  # each takes about 100 bytes of memory
_MOST_UNSTORED_BYTES = 16 << 20  # in memory, while the card refuses them
_KEYS = np.dtype([("key", "<u8"), ("checksum", "<u8")])


class FeatureStore:
    """Features by a row's key. Once it is full it takes no more, and it starts afresh when it is next opened."""

    def __init__(self, cache: Cache, name: str, features: int) -> None:
        self._keys = cache.records(f"features-{name}-keys", _KEYS)
        self._values = cache.records(f"features-{name}", np.dtype([("features", "<f4", (features,))]))
        cache.sweep("features-*", keep=(self._keys.path, self._values.path))
        self._room = min(MOST_ROWS, MOST_BYTES // self._values.dtype.itemsize)
        count = min(len(self._keys), len(self._values))  # they differ after a power cut
        for records in (self._keys, self._values):
            records.truncate(count if count < self._room else 0)
        self._places = {key: place for place, key in enumerate(self._keys.read(0, len(self._keys))["key"].tolist())}

    def get(self, key: int) -> Array | None:
        if (place := self._places.get(key)) is None:
            return None
        features = self._values.read(place, place + 1)["features"][0]
        return features if self._keys.read(place, place + 1)["checksum"][0] == _checksum(key, features) else None

    def put(self, key: int, features: Array) -> None:
        values = self._values
        unstored_bytes = (len(values) - values.stored) * values.dtype.itemsize if values.path else 0
        if len(values) < self._room and unstored_bytes < _MOST_UNSTORED_BYTES:
            values.append(features)
            self._keys.append(np.array([(key, _checksum(key, features))], _KEYS))
            self._places[key] = len(values) - 1


def _checksum(key: int, features: Array) -> int:
    return xxhash.xxh3_64_intdigest(features.tobytes(), seed=key)


class Features:
    """Several threads may share it. The trunk is in memory only from a row that is new until `rest`."""

    def __init__(self, bundle: Bundle, cache: Cache, *, threads: int) -> None:
        self._bundle, self._cache, self._threads = bundle, cache, threads
        self._trunk: Trunk | None = None
        self._lock, self._store = threading.Lock(), self._open_store()

    def _open_store(self) -> FeatureStore:
        manifest, rows = self._bundle.manifest, self._bundle.manifest.rows
        read = [graph_member("onnx", TRUNK), *(name for each in manifest.frozen for name in each.members)]
        name = short_digest([manifest.sha256.get(member) for member in read], rows.shape, rows.mean, rows.std)
        return FeatureStore(self._cache, name, manifest.features)

    def of(self, data: Dataset, rows: Array, views: Array, inputs: Callable[[Array, Array], Array]) -> Array:
        """(n, features) for those views of those rows. `inputs(rows, views)` gives them as the trunk takes them."""
        found = np.empty((len(rows), self._bundle.manifest.features), np.float32)
        x = None if isinstance(data.x, FileRows) else inputs(rows, views)
        for place, (row, view) in enumerate(zip(rows.tolist(), views.tolist(), strict=True)):
            one = slice(place, place + 1)
            if isinstance(data.x, FileRows):  # so that it need not be decoded
                key = xxhash.xxh3_64_intdigest(repr((data.x.identity(row), view, data.divisor)).encode())
            else:
                key = xxhash.xxh3_64_intdigest(np.asarray(x)[place].tobytes())
            if (features := self._kept(key)) is None:
                self._cache.on_progress()
                features = self._loaded()(inputs(rows[one], views[one]) if x is None else x[one])[0]
                with self._using_store():
                    self._store.put(key, features)
            found[place] = features
        return found

    def rest(self) -> None:
        """Free the trunk's memory. A simulation, which has no card and many devices, keeps it."""
        if self._cache.folder:
            self._trunk = None
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory until it is told
                trim(0)

    def _kept(self, key: int) -> Array | None:
        with self._using_store():
            return self._store.get(key)
        return None

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except UnreadableError:  # somebody has removed its files
                self._store = self._open_store()

    def _loaded(self) -> Trunk:
        with self._lock:
            self._trunk = self._trunk or Trunk(self._bundle, self._threads)
            return self._trunk
