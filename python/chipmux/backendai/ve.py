from . import plugin_for

Plugin = plugin_for("ve", title="NEC Vector Engine", unit="VE")
