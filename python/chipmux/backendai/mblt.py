from . import plugin_for

Plugin = plugin_for("mblt", title="Mobilint NPU", unit="NPU")
