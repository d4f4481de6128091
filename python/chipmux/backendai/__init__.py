"""Backend.AI compute plugins, one for each kind of device. See docs/reference/backendai.md."""

from __future__ import annotations

import inspect
import logging

# The agent's default settings show messages below WARNING only for its own packages.
log = logging.getLogger("ai.backend.accelerator.chipmux")


def plugin_for(kind: str, title: str, unit: str) -> type:
    """The plugin class for one kind. This never raises, because that would stop the agent."""
    try:
        from .plugin import DevicePlugin

        plugin = type("Plugin", (DevicePlugin,), {"key": kind, "title": title, "unit": unit})
        if not inspect.isabstract(plugin):
            return plugin
        missing: frozenset[str] = vars(plugin)["__abstractmethods__"]
        problem = f"it expects plugins to have {', '.join(sorted(missing))}"
    except Exception as error:
        problem = str(error)
    log.error("chipmux %s: disabled: this version of the agent is unsupported: %s", kind, problem)
    # The loader passes over a class that is not a plugin.
    return object
