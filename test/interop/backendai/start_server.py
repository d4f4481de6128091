"""The agent's `start-server` command. Only importing it in an event loop keeps it from probing for
cloud metadata."""

import asyncio
import importlib
import socket
from typing import Any


async def load() -> Any:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a private network"
    return importlib.import_module("ai.backend.agent.server")


asyncio.run(load()).main()
