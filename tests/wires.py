"""A TCP relay on loopback, which counts what passes and can cut connections."""

import random
import socket
import threading
import time
from contextlib import suppress


class Wire:
    """While it `is_flaky`, its connections break after a random number of bytes, in either direction."""

    def __init__(self, port, seed=0, delay=0):
        self._delay = delay  # seconds, for each chunk in either direction
        self._listener, self._target, self._random = socket.create_server(("127.0.0.1", 0)), port, random.Random(seed)
        self.port, self.cuts, self.is_flaky = self._listener.getsockname()[1], 0, False
        self._budget = 0
        self.passed = []  # the time, whether toward the target, and the bytes
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                for pair in ((near, far, True), (far, near, False)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink, is_up):
        with suppress(OSError):
            while chunk := source.recv(65536):
                self.passed.append((time.time(), is_up, len(chunk)))
                self._budget -= len(chunk)
                if self.is_flaky and self._budget < 0:
                    self._budget, self.cuts = self._random.randrange(20_000, 200_000), self.cuts + 1
                    sink.sendall(chunk[: self._random.randrange(len(chunk))])
                    break
                time.sleep(self._delay)
                sink.sendall(chunk)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
