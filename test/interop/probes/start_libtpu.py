"""Starts a libtpu as a framework would, and prints which nodes it opened and how it failed."""

import ctypes
import json
import os
import sys

from opened_nodes import NodeWatcher

ERROR_MESSAGE, PLUGIN_INITIALIZE, CLIENT_CREATE = 1, 3, 10


def call(api: int, slot: int, size: int, *fields: int) -> tuple[int, list[int]]:
    """Every PJRT function takes one structure, which starts with its own size."""
    arguments = (ctypes.c_uint64 * 32)(size, 0, *fields)
    address = ctypes.c_void_p.from_address(api + 40 + 8 * slot).value
    error = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)(arguments)
    return error, list(arguments)


def start(path: str) -> str:
    library = ctypes.CDLL(path)
    library.GetPjrtApi.restype = ctypes.c_void_p
    api = library.GetPjrtApi()
    error = call(api, PLUGIN_INITIALIZE, 16)[0] or call(api, CLIENT_CREATE, 88)[0]
    if not error:
        return ""
    _, fields = call(api, ERROR_MESSAGE, 40, error)
    return ctypes.string_at(fields[3], fields[4]).decode()


watcher = NodeWatcher()
message = start(sys.argv[1])
print(json.dumps({"opened": watcher.opened(), "error": message}), flush=True)
sys.stdin.read()
os._exit(0)
