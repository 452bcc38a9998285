import getpass
import socket
import subprocess

from edgemapo.aggregator.brokers.embedded import free_port
from support.processes import program, until


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """A real Mosquitto on a free loopback port. It can be killed, and started again with no memory."""

    def __init__(self, folder):
        self.port, self.config = free_port(), folder / "plain-mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config.write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
            f"max_packet_size 2000000\nlog_dest none\nuser {getpass.getuser()}\n"
        )

    def start(self):
        self.process = subprocess.Popen([program("mosquitto"), "-c", self.config])
        until(lambda: listening(self.port))
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill
