"""The `chipmux` command that the wheel carries, complete with its own Node."""

import os
import sys

BUNDLED = os.path.join(os.path.dirname(__file__), "standalone", "bin", "chipmux")


def executable() -> str:
    """The command for Python code to call. CHIPMUX_COMMAND names another installation."""
    return os.environ.get("CHIPMUX_COMMAND") or BUNDLED


def main() -> None:
    os.execv(BUNDLED, [BUNDLED, *sys.argv[1:]])
