"""Serves the coroutines of `Driver` in the module named, one JSON line for each call and answer.

Imported with no event loop running, the agent would probe for cloud metadata.
"""

import asyncio
import importlib
import json
import logging
import socket
import sys
import traceback

import uvloop


async def main() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a private network"
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("ai.backend").setLevel(logging.INFO)
    driver = importlib.import_module(sys.argv[1]).Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, arguments = json.loads(line)
        try:
            answer = {"result": await asyncio.create_task(getattr(driver, method)(**arguments))}
        except Exception:
            answer = {"failure": traceback.format_exc()}
        print("answer", json.dumps(answer, default=str), flush=True)


uvloop.run(main())
