"""A loopback TCP proxy that counts bytes, and can cut its connections."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port, cut_after_down=None):
        self._target, self._cut_after_down = ("127.0.0.1", target_port), cut_after_down
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.bytes, self.connections = self._listener.getsockname()[1], {"up": 0, "down": 0}, 0
        self.on_down = lambda: None  # called before each piece goes down, which waits for it
        self.on_up = lambda data: None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        """Drop the connection that next carries anything down."""
        self._cut_after_down = self.bytes["down"]

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self.connections += 1
                for arguments in ((near, far, "up"), (far, near, "down")):
                    arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes[direction] += len(data)
                if self._cut_after_down and self.bytes["down"] > self._cut_after_down:
                    self._cut_after_down = None
                    break
                if direction == "down":
                    self.on_down()
                else:
                    self.on_up(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
