"""Tells Ray the host's address, which it would otherwise learn by way of a public DNS server."""

import importlib.machinery
import os
import sys
from typing import Any


class TellAddress:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> Any:
        if name != "ray._private.services":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        load = spec.loader.exec_module

        def load_and_tell(module: Any) -> None:
            load(module)
            assert module.node_ip_address_from_perspective, "Ray has renamed it"
            module.node_ip_address_from_perspective = lambda _peer=None: os.environ["HOST_ADDRESS"]

        spec.loader.exec_module = load_and_tell
        return spec


sys.meta_path.insert(0, TellAddress)
