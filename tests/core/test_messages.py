from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.core.errors import PeerError
from edgemapo.core.method.codec import Coding
from edgemapo.core.method.replay import Entry
from edgemapo.core.protocol import messages as m
from edgemapo.core.protocol.transfer import Channel

STAMP = m.Stamp(9, 0, 3, m.Phase.TRAIN)


@pytest.mark.parametrize(
    "message",
    [
        m.Invitation(STAMP, b"12345678", 2, (Entry(3, b"\x04"),), m.Training(4, 5, 0.5, Coding(4)), receipt="stale"),
        m.Update(STAMP, m.Usage(1, 2), 30, 0.25, 0.5, 5, {"b": b"\x04"}),
        m.Score(STAMP, m.Usage(1, 2), 30, 0.25, (m.ClassCounts(0, 3, 2, 1),)),
        m.Status(1, 0, "fetching", -1),
    ],
)
def test_round_trip(message):
    assert m.decode(m.encode(message)) == message


plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.integers(0, 14), st.lists(plain, max_size=7))
def test_anything_is_a_message_or_a_peer_error(kind, fields):
    with suppress(PeerError):
        assert isinstance(m.decode(msgpack.packb([m.PROTOCOL, kind, *fields])), m.Message)


def test_another_version_is_named():
    with pytest.raises(PeerError, match="protocol 2, not 1"):
        m.decode(msgpack.packb([2, 0]))


@given(st.integers(0, 2**20), st.sets(st.integers(1, 12), max_size=4))
def test_a_large_message_arrives_once_in_small_packets_despite_loss(extra, lost):
    wire, arrived, now, count = [], [], 0.0, 0
    sender = Channel(lambda payload: wire.append((receiver, payload)))
    receiver = Channel(lambda payload: wire.append((sender, payload)), largest_bytes=1 << 22)
    message = m.Update(STAMP, m.Usage(0, 0), 1, 0.0, 0.0, 1, {"b": bytes(range(250)) * 1200 + bytes(extra)})
    sender.send(message)
    while wire or receiver.receiving:
        if wire:
            channel, payload = wire.pop(0)
            assert len(payload) <= m.MAX_PAYLOAD_BYTES
            arrived += [] if count in lost else filter(None, [channel.receive(payload, now)])
            count += 1
        else:
            receiver.tick(now := now + 5)
    assert arrived == [message]
