"""Asking a broker whether it lets us publish. Under MQTT 3.1.1 it drops a forbidden message without a word."""

import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from .address import Address
from .inbox import Delivery
from .link import tls_context

_WAIT_S = 5.0


def may_publish(address: Address, host: str, message: Delivery) -> bool | None:
    """Publish `message` over MQTT 5, whose receipt gives the verdict. None if the broker gives none.

    A broker may keep one connection for each credential, so close any other first.
    """
    verdicts: list[bool] = []

    def on_connect(_client: Client, _data: Any, _flags: Any, code: ReasonCode, _properties: Any) -> None:
        if not code.is_failure:
            client.publish(message.topic, message.payload, qos=1)

    def on_publish(_client: Client, _data: Any, _id: int, code: ReasonCode, _properties: Any) -> None:
        verdicts.append(code != "Not authorized")

    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5, reconnect_on_failure=False)
    client.on_connect, client.on_publish = on_connect, on_publish
    if address.tls:
        client.tls_set_context(tls_context(address))
    if address.username:
        client.username_pw_set(address.username, address.password)
    deadline = time.monotonic() + _WAIT_S
    with suppress(Exception):  # paho fails in many ways on the replies of a broker that lacks MQTT 5
        client.connect(host, address.port)
        while not verdicts and time.monotonic() < deadline and not client.loop(0.1):
            pass
        client.disconnect()
    return verdicts[0] if verdicts else None
