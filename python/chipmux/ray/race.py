from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import Any


async def race(*rivals: Awaitable[Any]) -> None:
    """Waits for one to end and for the others to be cancelled. Raises what the first raised."""
    tasks = list(map(asyncio.ensure_future, rivals))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
