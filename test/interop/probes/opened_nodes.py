"""Sees which VFIO groups are opened. As a program, it runs a command and prints those it opened."""

import ctypes
import glob
import json
import os
import struct
import subprocess
import sys

IN_OPEN = 0x20


class NodeWatcher:
    def __init__(self) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_NONBLOCK)
        # Each file by itself, because a bind-mounted node tells its folder nothing.
        self._nodes = {
            libc.inotify_add_watch(self._events, os.fsencode(node), IN_OPEN): node
            for node in glob.glob("/dev/vfio/[0-9]*")
        }

    def opened(self) -> list[str]:
        try:
            events = os.read(self._events, 65536)
        except BlockingIOError:
            return []
        return sorted({self._nodes[watch] for watch, *_ in struct.iter_unpack("iIII", events)})


def keep_stderr_apart() -> None:
    """libtpu writes a line in pieces, so the lines of several workers would be mixed."""
    os.dup2(os.open(f"/tmp/stderr-{os.getpid()}", os.O_WRONLY | os.O_CREAT), 2)


if __name__ == "__main__":
    watcher = NodeWatcher()
    subprocess.run(sys.argv[1:], stdout=sys.stderr, check=False)
    subprocess.run(["cat", "/dev/null", *glob.glob("/tmp/stderr-*")], stdout=sys.stderr, check=True)
    print(json.dumps(watcher.opened()))
