"""From a host name to addresses.

Ubuntu Server and Termux cannot resolve `.local`, and a resolver library would stay in a device's memory. So we
ask once ourselves (RFC 6762, section 5.1). A false answer gains nothing: TLS decides who the broker is.
"""

import re
import socket
from contextlib import suppress

_MULTICAST = ("224.0.0.251", 5353)
_WAIT_S = 1.0
# Type A, class IN with or without the cache-flush bit, any lifetime, and four bytes of address.
_ADDRESS_RECORD = re.compile(rb"\x00\x01[\x00\x80]\x01....\x00\x04(....)", re.DOTALL)


def candidates(host: str) -> list[str]:
    """What to connect to, in turn."""
    if not host.lower().endswith(".local"):
        return [host]
    name = b"".join(bytes([len(label)]) + label for label in host.encode().split(b"."))
    query = b"em\0\0\0\1" + bytes(6) + name + b"\0\0\1\0\1"
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        asker.settimeout(_WAIT_S)
        asker.sendto(query, _MULTICAST)
        answer, (sender, _) = asker.recvfrom(9000)
        found = [socket.inet_ntoa(address) for address in _ADDRESS_RECORD.findall(answer, len(query))]
        return sorted(found, key=lambda address: address != sender)[:8] or [host]
    return [host]
