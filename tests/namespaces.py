"""Hosts in network namespaces of the test's own, joined by a bridge and with no route out. They need no root.

As a program, this is a relay that delays everything that passes through it, since not every kernel has netem.
"""

import asyncio
import ctypes
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

HUB = "10.77.0.1"
RELAY_PORT = 8443
_NEW_HUB = ["unshare", "--user", "--map-root-user", "--net"]
_IP = shutil.which("ip") or shutil.which("ip", path="/usr/sbin")


def are_available():
    if not (_IP and shutil.which("unshare") and shutil.which("nsenter")):
        return False
    return subprocess.run([*_NEW_HUB, _IP, "link", "add", "name", "hub", "type", "bridge"]).returncode == 0


def enter(pid):
    """A prelude that moves a process to the host of this one."""
    os.environ["no_proxy"] = "*"
    for kind in ("user", "net"):
        with Path(f"/proc/{pid}/ns/{kind}").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter the {kind} namespace")


class Network:
    """Each namespace lasts as long as a process that reads from this one, so none outlives the test."""

    def __init__(self, hosts):
        self._processes = []
        self._hub = self._hold(_NEW_HUB)
        self._ip(self._hub, "link set dev lo up", "link add name hub type bridge")
        self._ip(self._hub, f"address add {HUB}/24 dev hub", "link set dev hub up")
        self.pids = {"hub": self._hub}
        for number, host in enumerate(hosts, start=2):
            pid = self.pids[host] = self._hold([*_within(self._hub), "unshare", "--net"])
            self._ip(self._hub, f"link add name {host} type veth peer name wire netns {pid}")
            self._ip(self._hub, f"link set dev {host} master hub up")
            self._ip(pid, f"address add 10.77.0.{number}/24 dev wire", "link set dev wire up")

    def on(self, host):
        return partial(enter, self.pids[host])

    def relay(self, port, seconds):
        """Passes the hub's `RELAY_PORT` on to this port of its loopback, so many seconds late in each direction."""
        self._start([*_within(self._hub), sys.executable, __file__, str(port), str(seconds)])

    def cut_off(self, host):
        """Packets vanish, and neither side is told."""
        self._ip(self._hub, f"link set dev {host} nomaster")

    def connect(self, host):
        self._ip(self._hub, f"link set dev {host} master hub")

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()

    def _hold(self, command):
        return self._start([*command, "sh", "-c", "echo ready; exec cat"])

    def _start(self, command):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._processes.append(process)
        assert process.stdout.readline() == b"ready\n"
        return process.pid

    def _ip(self, pid, *commands):
        subprocess.run([*_within(pid), _IP, "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def _within(pid):
    return ["nsenter", "--target", str(pid), "--user", "--net", "--preserve-credentials"]


async def _pass_on(reader, writer, seconds):
    waiting = asyncio.Queue()

    async def read():
        with suppress(OSError):
            while chunk := await reader.read(65536):
                waiting.put_nowait((time.monotonic() + seconds, chunk))
        waiting.put_nowait((time.monotonic() + seconds, b""))

    reading = asyncio.create_task(read())
    while True:
        due, chunk = await waiting.get()
        await asyncio.sleep(due - time.monotonic())
        if not chunk or writer.is_closing():
            break
        writer.write(chunk)
    reading.cancel()
    writer.close()


async def _relay(port, seconds):
    async def serve(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_pass_on(near_reader, far_writer, seconds), _pass_on(far_reader, near_writer, seconds))

    async with await asyncio.start_server(serve, HUB, RELAY_PORT):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), float(sys.argv[2])))
