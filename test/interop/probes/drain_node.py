"""Tells Ray that the node at an address is being preempted, as `ray drain-node` does."""

import os
import sys

import ray
from ray.scripts.scripts import drain_node

ray.init(log_to_driver=False)
[node] = (it for it in ray.nodes() if it["Alive"] and it["NodeManagerAddress"] == sys.argv[1])
flags = {
    "--address": os.environ["RAY_ADDRESS"],
    "--node-id": node["NodeID"],
    "--reason": "DRAIN_NODE_REASON_PREEMPTION",
    "--reason-message": "a test",
    "--deadline-remaining-seconds": "30",
}
drain_node([word for flag in flags.items() for word in flag])
