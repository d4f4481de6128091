"""The actor on each host. It starts chipmux's agent there, and carries bytes to it and back.

It reaches hosts by value, where chipmux is not installed, so it imports only the standard library.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

READ_SECONDS = 1
KEPT = {"uploads": 16, "runtimes": 4}


def cache_path(kind: str, name: str) -> Path:
    """Follows src/host/cache-folder.ts. Asking for an entry counts as using it."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "chipmux")
    path = Path(os.environ.get("CHIPMUX_CACHE_DIR") or usual, kind, name)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.utime(path)
    return path


def remove_least_used(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        entries = sorted(folder.glob("[!.]*"), key=lambda entry: -entry.stat().st_mtime)
        for entry in entries[KEPT[folder.name] :]:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def store_upload(name: str, content: bytes) -> None:
    path = cache_path("uploads", name)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as partial:
        partial.write(content)
    os.rename(partial.name, path)
    remove_least_used(path.parent)


def unpack_runtime(name: str) -> Path:
    folder = cache_path("runtimes", name)
    # Hosts may share their home folder.
    with open(folder.parent / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as stage:
                tar = ["tar", "-xzmf", str(cache_path("uploads", name)), "-C", stage]
                subprocess.run(tar, check=True)
                os.rename(Path(stage, "chipmux"), folder)
            remove_least_used(folder.parent)
    return folder


def environment_of_ray_start() -> dict[bytes, bytes]:
    """A worker's own has been altered, to one OpenMP thread and no accelerators."""
    entries = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    env = {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}
    # Ray's allocator and debugger are meant for its own processes.
    for name, mark in (b"LD_PRELOAD", b"/ray/core/libjemalloc"), (b"PYTHONBREAKPOINT", b"ray.util"):
        if mark in env.get(name, b""):
            del env[name]
    return env


class Link:
    async def start(self, runtime: str, uploads: list[str]) -> list[str]:
        """Starts the agent, or else returns the names of the uploads that this host lacks."""
        needed = uploads if cache_path("runtimes", runtime).exists() else [runtime, *uploads]
        if missing := [name for name in needed if not cache_path("uploads", name).exists()]:
            return missing
        folder = await asyncio.to_thread(unpack_runtime, runtime)
        ours, theirs = socket.socketpair()
        with theirs:
            self.agent = subprocess.Popen(
                [folder / "node/bin/node", folder / "dist/slice-agent.cjs"],
                stdin=theirs.fileno(),
                stderr=subprocess.PIPE,
                env=environment_of_ray_start(),
                # Ray kills a worker's process group, which would leave the ranks with no guards.
                start_new_session=True,
            )
        self.reader, self.writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        return []

    async def store(self, name: str, content: bytes) -> None:
        await asyncio.to_thread(store_upload, name, content)

    async def send(self, line: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(line)

    async def read(self) -> bytes | str:
        """What the agent has written, which may be nothing. At its end, text that says why."""
        await self.send(b'{"type":"ping"}\n')
        with contextlib.suppress(ConnectionError):
            try:
                if data := await asyncio.wait_for(self.reader.read(1 << 20), READ_SECONDS):
                    return data
            except asyncio.TimeoutError:
                return b""
        complaint = (await asyncio.to_thread(self.agent.communicate))[1].decode(errors="replace")
        code = self.agent.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return " ".join([f"chipmux {ending} there", *complaint.split()[:40]])
