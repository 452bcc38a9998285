import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.core.errors import PeerError
from edgemapo.core.method import codec
from edgemapo.core.method.codec import Coding
from edgemapo.core.method.layout import Block, Layout

GRID = 2.0**-20
LAYOUT = Layout((Block(70, 7, "sign", grid=GRID), Block(33, 1), Block(4, role="statistics"), Block(9, role="frozen")))


@given(st.sampled_from(codec.BITS), st.integers(0, 2**32), st.floats(1e-9, 1e6))
def test_a_value_moves_by_less_than_one_level(bits, seed, scale):
    b = (np.random.default_rng(seed).normal(size=LAYOUT.k) * scale).astype(np.float32)
    data = codec.encode(b, LAYOUT, Coding(bits), seed)
    back = codec.decode(data, LAYOUT)
    assert len(data) == codec.encoded_bytes(LAYOUT, bits)
    assert (back[-4:] == b[-4:]).all()  # statistics are never coded
    for part in LAYOUT.parts[:2]:
        level = 0 if bits == 32 else 1.01 * np.abs(b[part.b]).max() / (2 ** (bits - 1) - 1) + part.block.grid
        assert np.abs(back - b)[part.b].max() <= level
    assert bits == 32 or (back[:10] % GRID == 0).all()


def test_rounding_has_no_bias():
    b = np.random.default_rng(0).normal(size=LAYOUT.k).astype(np.float32)
    mean = np.mean([codec.decode(codec.encode(b, LAYOUT, Coding(2), key), LAYOUT) for key in range(3000)], axis=0)
    assert np.abs(mean - b).max() < 0.08


def test_bytes_worked_by_hand():
    layout = Layout((Block(3),))
    assert codec.encode(np.float32([7, -7, 2]), layout, Coding(4)) == bytes([4, 0x80, 0x3F, 0xE0, 0x90])
    assert not codec.decode(codec.encode(np.zeros(3, np.float32), layout, Coding(4)), layout).any()


@pytest.mark.parametrize("bits", [4, 32])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_divergence_survives_coding_and_is_refused(bits, value):
    b = np.ones(LAYOUT.k, np.float32)
    b[3] = value
    with pytest.raises(PeerError, match="NaN or infinity"):
        codec.decode(codec.encode(b, LAYOUT, Coding(bits)), LAYOUT)


def test_coarse_coding_takes_about_a_bit_a_number_and_keeps_the_direction():
    layout = Layout((Block(80_000, 10, "sign", grid=GRID),))
    b = np.random.default_rng(0).laplace(size=layout.k).astype(np.float32)
    back = codec.decode(data := codec.encode(b, layout, Coding(4, 2.0)), layout)
    assert 8 * len(data) < 1.3 * layout.k
    assert back @ b > 0.85 * np.linalg.norm(back) * np.linalg.norm(b) and (back % GRID == 0).all()


def test_a_sparse_b_keeps_its_largest_numbers():
    layout = Layout((Block(10_000),))
    b = np.random.default_rng(0).permutation(10_000).astype(np.float32)
    data = codec.encode(b, layout, Coding(keep=0.01))
    assert (codec.decode(data, layout) == np.where(b >= 9900, b, 0)).all() and len(data) < 800


def test_a_vector_that_inflates_too_far_is_refused():
    with pytest.raises(PeerError, match="does not inflate to"):
        codec.decode(b"\x84" + zlib.compress(bytes(1 << 24), wbits=-15), LAYOUT)


def test_coarse_coding_never_silences_a_small_block():
    layout, b = Layout((Block(1), Block(2))), np.float32([3, 1, -1])
    assert codec.decode(codec.encode(b, layout, Coding(4, 2.0)), layout) == pytest.approx(b, rel=0.01)
