"""Times Python code on request. Each line in is [set-up, statement, repeats]; each line out is microseconds a run."""

import json
import sys
import timeit
from typing import Any

namespaces: dict[str, dict[str, Any]] = {}

for line in sys.stdin:
    setup, statement, repeats = json.loads(line)
    if setup not in namespaces:
        namespaces[setup] = {}
        exec(setup, namespaces[setup])
    print(timeit.timeit(statement, globals=namespaces[setup], number=repeats) * 1e6 / repeats, flush=True)
