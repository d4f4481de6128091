# A job's entrypoint, given to `python3 -c`. The rest of the driver arrives as its first message,
# since a runtime environment would slow every worker's start and leak into the ranks' PYTHONPATH.
import importlib
import json
import pathlib
import sys
import tempfile
import time

import ray
from ray.experimental import internal_kv

ray.init(address="auto", log_to_driver=False, logging_level="error")
key, deadline = sys.argv[1], time.monotonic() + 60
while not (message := internal_kv._internal_kv_get(key)) and time.monotonic() < deadline:
    time.sleep(0.02)
internal_kv._internal_kv_del(key)
first = json.loads(message or sys.exit("the client never sent its plan"))
with tempfile.TemporaryDirectory() as folder:
    for name, source in first["sources"].items():
        path = pathlib.Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8")
    sys.path.insert(0, folder)
    driver = importlib.import_module("chipmux.ray.driver")
sys.exit(driver.main(first["plan"]))
