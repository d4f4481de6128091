"""Puts the standalone command in the wheel, which makes the wheel specific to one processor."""

import os
import platform
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StandaloneHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        standalone = os.environ.get("CHIPMUX_STANDALONE")
        if not standalone:
            raise RuntimeError("Build the wheel with `npm run build:wheel`, then install that.")
        build_data["force_include"][standalone] = "chipmux/standalone"
        build_data["pure_python"] = False
        # Node and ONNX Runtime both need glibc 2.28.
        build_data["tag"] = f"py3-none-manylinux_2_28_{platform.machine()}"
