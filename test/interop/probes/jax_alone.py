"""Starts JAX's coordinator beside another job's, and prints its place once both are up."""

import json
import time
from pathlib import Path

import jax
from jax._src.distributed import global_state as state

jax.distributed.initialize(initialization_timeout=20)
Path("/tmp", f"up-{state.coordinator_address}").touch()
deadline = time.monotonic() + 60
while len(list(Path("/tmp").glob("up-*"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.1)
print(json.dumps([state.coordinator_address, state.process_id, state.num_processes]), flush=True)
