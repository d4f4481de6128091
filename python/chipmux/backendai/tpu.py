from . import plugin_for

Plugin = plugin_for("tpu", title="Google TPU", unit="TPU")
