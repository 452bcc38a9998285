import hashlib
from statistics import NormalDist

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.core.method import codec, seeds
from edgemapo.core.method.codec import Coding
from edgemapo.core.method.layout import Block, Layout
from edgemapo.core.method.replay import Entry, replay

GRID = 2.0**-20
LAYOUT = Layout(
    (
        Block(70_001, 13, "sign", grid=GRID),
        Block(50, 8, "gaussian"),
        Block(6, grid=GRID),
        Block(5, role="frozen"),
    )
)


def test_a_comes_from_shake_128():
    stream = hashlib.shake_128(b"edgemapo/A/7/3").digest(22)
    a = LAYOUT.expand(7, 3)
    assert a[:13].tolist() == [-1 if byte & 1 else 1 for byte in stream[:13]]
    assert a[13:].tolist() == [*(seeds.gaussian_table()[byte] for byte in stream[13:21]), 1]


def test_no_gaussian_quantile_is_near_a_rounding_tie():
    scaled = np.array([NormalDist().inv_cdf((i + 0.5) / 256) * 4096 for i in range(256)])
    assert np.abs(scaled % 1 - 0.5).min() > 1e-6
    assert abs(seeds.gaussian_table().var() - 1) < 0.01


@given(st.integers(0, 2**32), st.sampled_from([2, 4, 32]), st.sampled_from([1e-5, 0.01, 9.0]), st.integers(1, 12))
def test_replay_in_one_go_has_the_bits_of_the_rule(seed, bits, scale, count):
    random = np.random.default_rng(seed)
    weights = (np.rint(random.normal(size=70_062) / GRID) * GRID + 0.0).astype(np.float32)
    bs = (random.normal(size=(count, LAYOUT.k)) * scale).astype(np.float32)
    entries = [Entry(draw, codec.encode(b, LAYOUT, Coding(bits), draw)) for draw, b in enumerate(bs)]
    expected = weights.copy()
    for entry in entries:
        a, b = LAYOUT.expand(seed, entry.draw), codec.decode(entry.b, LAYOUT)
        for part in LAYOUT.parts:
            expected[part.weights] += np.outer(b[part.b], a[part.a]).ravel()[: part.block.size]
    replay(weights, LAYOUT, seed, entries)
    assert weights.tobytes() == expected.tobytes()
