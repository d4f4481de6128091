"""Times Python code. A line in is [set-up, statement, repeats]; a line out is µs for each run."""

import json
import sys
import time
import timeit
from typing import Any

namespaces: dict[str, dict[str, Any]] = {}


def wait_until_idle() -> None:
    """A thread pool spins for a while after its work, on a core that the next contender needs."""
    while True:
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


for line in sys.stdin:
    setup, statement, repeats = json.loads(line)
    if setup not in namespaces:
        namespaces[setup] = {}
        exec(setup, namespaces[setup])
    seconds = timeit.timeit(statement, globals=namespaces[setup], number=repeats)
    wait_until_idle()
    print(seconds * 1e6 / repeats, flush=True)
