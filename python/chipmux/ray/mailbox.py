"""How a job's driver and its clients talk, with nothing but Ray's dashboard between them.

A client's messages are uploaded as packages, which Ray puts in its key-value store. The driver's
are numbered lines in the job's log. The other side is src/slice/ray/channel.ts.
"""

from __future__ import annotations

import asyncio
import json
import math
import sys
import time
from typing import Any

from ray.experimental import internal_kv


class Mailbox:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._emitted = 0

    def emit(self, record: dict[str, Any]) -> None:
        # A client that is up to date reads only the last line, so that one is kept short.
        self._emitted += 1
        line = json.dumps({"n": self._emitted, **record}, separators=(",", ":"))
        sys.stdout.write(f'{line}\n{{"n":{self._emitted}}}\n')
        sys.stdout.flush()

    def _take(self, name: str) -> bytes | None:
        key = f"gcs://chipmux_{self._run_id}_{name}.zip"
        content: bytes | None = internal_kv._internal_kv_get(key)
        if content:
            internal_kv._internal_kv_del(key)
        return content

    async def receive(self, name: str, slowest_seconds: float, *, soon: bool = True) -> bytes:
        """A message that is likely `soon` is looked for more often at first."""
        began = time.monotonic() if soon else -math.inf
        while not (content := await asyncio.to_thread(self._take, name)):
            await asyncio.sleep(min(slowest_seconds, 0.002 + (time.monotonic() - began) / 50))
        return content
